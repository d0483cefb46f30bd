import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

import scalemil as sm
from scalemil.bags import collection
from tests.planted import planted

ARRAYS, Y = planted(30)
IDS = [f"bag{at}" for at in range(30)]
keys = st.one_of(
    st.slices(30),
    st.lists(st.integers(-30, 29), max_size=40),
    st.lists(st.booleans(), min_size=30, max_size=30),
)


@pytest.fixture(scope="module", params=["packed", "list", "sparse", "store"])
def bags(request, tmp_path_factory):
    arrays = list(map(sparse.csr_matrix, ARRAYS)) if request.param == "sparse" else ARRAYS
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(collection, "PACKED_BYTES", 2**30 * (request.param == "packed"))
        made = sm.Bags.from_arrays(iter(arrays), Y, IDS, groups=np.arange(30) // 3)
    return made.to_zarr(tmp_path_factory.mktemp("bags") / "a.zarr") if request.param == "store" else made


@given(key=keys)
def test_views_index_as_numpy_does(bags, key):
    view, chosen = bags[key][::-1], np.arange(30)[key][::-1]
    assert list(view.ids) == [IDS[at] for at in chosen]
    assert_array_equal(view.labels, Y[chosen])
    assert_array_equal(view.groups, chosen // 3)
    assert view.sizes.tolist() == [len(ARRAYS[at]) for at in chosen]
    for position, (bag, at) in enumerate(zip(view, chosen, strict=True)):
        assert_array_equal(bag, ARRAYS[at])
        assert_array_equal(view[position], ARRAYS[at])


def test_replaced_labels_follow_views_and_leave_the_original(bags):
    view = bags[10:].with_labels(list("abcdefghijklmnopqrst"))[[3, 0]]
    assert view.labels.tolist() == view.load().labels.tolist() == ["d", "a"]
    assert_array_equal(bags.labels, Y)


def test_ids_stay_text():
    ids = ["007", "7", "1e3", "NA", "slide.01.a"]
    assert list(sm.Bags.from_arrays(ARRAYS[:5], ids=ids).ids) == ids


def test_empty_bags_are_skipped_on_request_with_their_labels():
    arrays = [[], ARRAYS[0], np.empty((0, 6)), ARRAYS[1]]
    bags = sm.Bags.from_arrays(arrays, list("abcd"), skip_empty=True)
    assert (bags.labels.tolist(), list(bags.ids)) == (["b", "d"], ["1", "3"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "no bags"),
        (([np.ones(3)],), r"Bag 0 has shape \(3,\)"),
        (([np.ones((2, 3)), np.ones((2, 4))],), "Bag 1 has 4 features"),
        (([[["a", "b"]]],), "real numbers"),
        (([[[1, 2], [3]]],), "not a table"),
        (([[[1]], []], None, ["a", "b"]), "Bag 'b' has no instances"),
        (([[[1, 2]], [[3, np.inf]]], None, ["a", "b"]), "Bag 'b' has an infinite value in row 0, feature 1"),
        (([np.ma.masked_equal([[1, 2]], 2)],), "NaN in row 0, feature 1"),
        (([[[1]], [[2]]], [1]), "2 bags but 1 labels"),
        (([[[1]], [[2]]], None, ["a", "a"]), "id 'a'"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(sm.InputError, match=message):
        sm.Bags.from_arrays(*arguments)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", np.nan, "b"], "Bag 1 has no label"),
        (pd.array(["a", "b", None], dtype="string"), "Bag 2 has no label"),
        ([1, "1", 0], "mix int and str"),
        ([0.5, 1.5, 2.5], "task='regression'"),
    ],
)
def test_bad_labels_are_named(labels, message):
    with pytest.raises(sm.InputError, match=message):
        sm.MIFV().fit(ARRAYS[:3], labels)
