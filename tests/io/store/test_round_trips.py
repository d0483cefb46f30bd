import tempfile
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import scalemil as sm
from tests.stores import contents, some_bags

pytestmark = pytest.mark.usefixtures("small_chunks")
ONE = np.ones((1, 2))


def add_each(writer, bags):
    for at in range(len(bags)):
        one = bags[at : at + 1]
        columns = {name: one.instance_column(name) for name in bags.source.instance_columns}
        writer.add(one[0], label=one.labels[0], id=one.ids[0], group=one.groups[0], **columns)


@given(st.integers(1, 30), st.lists(st.tuples(st.integers(0, 30), st.booleans(), st.booleans()), max_size=4))
def test_any_mix_of_adding_extending_and_appending(n_bags, steps):
    bags = some_bags(n_bags, seed=n_bags)
    edges = sorted({0, n_bags, *(min(edge, n_bags) for edge, _, _ in steps)})
    with tempfile.TemporaryDirectory() as folder:
        writer = sm.BagWriter(f"{folder}/s")
        for span, (_, singly, reopen) in zip(pairwise(edges), [*steps, (0, False, False)], strict=False):
            add_each(writer, bags[slice(*span)]) if singly else writer.extend(bags[slice(*span)])
            if reopen and span[1] < n_bags:
                writer.close()
                writer = sm.BagWriter(f"{folder}/s", append=True)
        writer.close()
        assert contents(sm.open_bags(f"{folder}/s")) == contents(bags)


@given(st.lists(st.text(max_size=5), min_size=1, max_size=8, unique=True))
def test_text_is_kept_exactly(words):
    with tempfile.TemporaryDirectory() as folder:
        stored = sm.write_zarr(((ONE, word, word, word) for word in words), f"{folder}/s")
        assert stored.ids.tolist() == stored.labels.tolist() == stored.groups.tolist() == words


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint64", "float16", ">f4", "float64"])
def test_values_keep_their_type(tmp_path, dtype):
    arrays = [np.random.default_rng(at).integers(0, 2, (at + 1, 3)).astype(dtype) for at in range(30)]
    stored = sm.write_zarr(iter(arrays), tmp_path / "s")
    assert stored.dtype == np.dtype(dtype).newbyteorder("=")
    assert [bag.tolist() for bag in stored] == [bag.tolist() for bag in arrays]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "labels",
    [
        ["a", "", "nan", "None", "a"],
        [3, -1, 2**62, 0, 3],
        [True, False, True, True, False],
        [0.5, 1e300, -2.0, 0.0, 1.0],
        ["a", None, "b", None, ""],
        [None, None, None, 7, 0],
        [True, None, False, None, None],
        [[0, 1], [1, 1], [0, 0], [1, 0], [0, 1]],
    ],
)
def test_labels_keep_their_type(tmp_path, labels, streamed):
    bags = zip([ONE] * 5, labels, strict=True) if streamed else sm.Bags.from_arrays([ONE] * 5, labels)
    assert repr(sm.write_zarr(bags, tmp_path / "s").labels.tolist()) == repr(labels)


def test_unlabelled_bags(tmp_path):
    numbers = sm.write_zarr([ONE] * 4, tmp_path / "a", labels=[0.5, None, np.nan, 2.0])
    np.testing.assert_array_equal(numbers.labels, [0.5, np.nan, np.nan, 2.0])
    assert sm.write_zarr([ONE] * 2, tmp_path / "b", labels=["x", np.nan]).labels.tolist() == ["x", None]
    assert sm.write_zarr([ONE] * 2, tmp_path / "b", append=True).labels.tolist() == ["x", None, None, None]
    assert sm.write_zarr([(ONE, None)], tmp_path / "c").labels is None


def test_label_sets_grow_by_name(tmp_path):
    sm.Bags.from_arrays([ONE] * 2, [{"sea"}, {"sea", "sun"}]).to_zarr(tmp_path / "s")
    stored = sm.write_zarr([(ONE, {"air"}), (ONE, None), (ONE, set())], tmp_path / "s", append=True)
    assert stored.label_names == ["air", "sea", "sun"]
    assert stored.labels.tolist() == [[0, 1, 0], [0, 1, 1], [1, 0, 0], [None] * 3, [0, 0, 0]]


def test_views_names_and_attributes(tmp_path):
    bags, order = some_bags(40), np.random.default_rng(0).permutation(40)[:25]
    stored = bags.to_zarr(tmp_path / "a", attributes={"folder": "pictures"})
    copy = stored[order].to_zarr(tmp_path / "b")
    assert contents(copy) == contents(bags[order])
    assert (copy.feature_names, copy.source.attributes) == (bags.feature_names, {"folder": "pictures"})


def test_unnamed_bags_keep_their_numbers_and_appended_ones_count_on(tmp_path):
    bags = sm.Bags.from_arrays([ONE] * 5)
    assert bags[[3, 1]].to_zarr(tmp_path / "a").ids.tolist() == ["3", "1"]
    bags.to_zarr(tmp_path / "b")
    assert bags[1:3].to_zarr(tmp_path / "b", append=True).ids.tolist() == list("0123456")


def test_a_generator_may_reuse_its_array_or_be_sparse(tmp_path):
    def refilled(array):
        for value in range(5):
            array[:] = value
            yield array

    assert [bag[0, 0] for bag in sm.write_zarr(refilled(ONE.copy()), tmp_path / "a")] == [0, 1, 2, 3, 4]
    stored = sm.write_zarr([(scipy.sparse.eye_array(3, format="csr"), "x")], tmp_path / "b")
    assert stored[0].tolist() == np.eye(3).tolist()


def test_dtype_rounds_only_when_asked(tmp_path):
    assert sm.write_zarr([ONE / 3], tmp_path / "s", dtype="float16")[0][0, 0] == np.float16(1 / 3)
    with pytest.raises(sm.InputError, match=r"float16, cannot hold the value 0\.333"):
        sm.write_zarr([ONE / 3], tmp_path / "s", append=True)
    assert len(sm.write_zarr([ONE / 3], tmp_path / "s", append=True, dtype="float16")) == 2


def test_skip_empty_drops_the_label_too(tmp_path):
    stored = sm.write_zarr([ONE, ONE[:0], ONE], tmp_path / "s", labels=[1, 2, 3], skip_empty=True)
    assert stored.labels.tolist() == [1, 3]


@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        ([], {}, "no bags"),
        ([ONE, ONE[:0]], {}, "Bag 1 has no instances.*skip_empty"),
        ([ONE, np.ones((1, 3))], {}, "Bag 1 has 3 features"),
        ([(ONE * [1, np.nan], 0, "x")], {}, "Bag 'x' has NaN in row 0, feature 1"),
        ([ONE, ONE * 1e6], {"dtype": "float16"}, "cannot hold the value 1000000.0 in bag 1"),
        ([ONE * 1.5], {"dtype": "uint8"}, "cannot hold the value 1.5"),
        ([ONE], {"dtype": "words"}, "dtype must be"),
        ([(ONE, 0, "x"), (ONE, 0, "x")], {}, "More than one bag has the id"),
        ([(ONE, "a"), (ONE, 1)], {}, "mix text and numbers"),
        ([(ONE, "a")] * 3 + [(ONE, 1)], {}, "mix text and numbers"),
        ([(ONE, [0, 1]), (ONE, [0, 1, 1])], {}, "differ in shape"),
        ([ONE] * 3, {"labels": [0, 1]}, "2 labels but more bags"),
        ([ONE], {"labels": [0, 1]}, "1 bags but 2 labels"),
        ([ONE], {"feature_names": ["a"]}, "1 feature_names for 2"),
    ],
)
def test_bad_input_leaves_nothing(tmp_path, items, options, message):
    with pytest.raises(sm.InputError, match=message):
        sm.write_zarr(iter(items), tmp_path / "s", **options)
    assert not list(tmp_path.iterdir())


def test_columns_must_match_the_instances_and_each_other(tmp_path):
    with sm.BagWriter(tmp_path / "s") as writer:
        writer.add(ONE, coords=[[1, 2]])
        with pytest.raises(sm.InputError, match="1 instances, but its 'coords'"):
            writer.add(ONE, coords=[[1, 2], [3, 4]])
        with pytest.raises(sm.InputError, match="same ones"):
            writer.add(ONE)
    assert len(sm.open_bags(tmp_path / "s")) == 1
