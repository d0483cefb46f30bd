import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scalemil as sm
from scalemil.io.readers import grouping, parser, spool, tables


@pytest.fixture(scope="module")
def on_disk():
    """Every limit made tiny, so that a small table takes the path of one larger than memory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables.spool_pieces, "__defaults__", (0,))
        patch.setattr(spool, "_WINDOW_BYTES", 400)
        patch.setattr(grouping, "_RUNS_A_MERGE", 4)
        patch.setattr(parser, "STRETCH_BYTES", 100)
        yield


def table_of(owners):
    return "bag,label,coords,f,g\n" + "".join(
        f"b{bag},{bag % 2},{at},{at},-{at}\n" for at, bag in enumerate(owners)
    )


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(1, 15)), min_size=1, max_size=30))
def test_rows_in_any_order_are_grouped_as_a_dictionary_would(on_disk, tmp_path_factory, runs):
    owners, expected = [bag for bag, length in runs for _ in range(length)], {}
    for at, bag in enumerate(owners):
        expected.setdefault(bag, []).append(at)
    path = tmp_path_factory.mktemp("scattered") / "data.csv"
    path.write_text(table_of(owners))
    bags = sm.open_bags(path)
    assert not bags.source.in_memory
    assert bags.ids.tolist() == [f"b{bag}" for bag in expected]
    assert bags.labels.tolist() == [bag % 2 for bag in expected]
    assert [bag.tolist() for bag in bags] == [[[at, -at] for at in rows] for rows in expected.values()]
    assert bags[::2].instance_column("coords").tolist() == [
        at for rows in list(expected.values())[::2] for at in rows
    ]


def test_a_late_disagreement_names_both_lines(on_disk, write):
    with pytest.raises(sm.InputError, match=r"line 62: bag 'b3' has '0'.* line 5\."):
        sm.open_bags(write(table_of(list(range(20)) * 3) + "b3,0,1,1,1\n"))


def test_spooled_rows_leave_no_file_and_can_travel(on_disk, write, tmp_path):
    import dask.config

    with dask.config.set({"temporary-directory": str(tmp_path)}):
        bags = sm.open_bags(write(table_of([0, 1, 0])))
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]
    assert pickle.loads(pickle.dumps(bags.source.reader(np.array([0]))))().tolist() == [[0, 0], [2, -2]]


def test_a_cluster_reads_spooled_rows_and_parquet(on_disk, client, write, tmp_path, contents):
    bags = sm.open_bags(write(table_of(list(range(9)) * 4)))
    with sm.config(block_size=200):
        stored = bags.to_parquet(tmp_path / "data.parquet").to_zarr(tmp_path / "data.zarr")
    assert contents(stored) == contents(bags)
