import shutil

import numpy as np
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import scalemil as sm
from scalemil.neighbors import approximate, references, search
from scalemil.neighbors.distances import scaled
from tests.neighbors.naive import METRICS, distances, ragged

EVERY = sm.make_bags(1400, 8, 9).load()
BAGS, QUERIES = EVERY[:1200].load(), EVERY[1200:].load()


def recall(found, truth):
    return np.mean([np.isin(wanted, got).mean() for got, wanted in zip(found, truth, strict=True)])


@pytest.mark.parametrize("metric", METRICS)
def test_exact_search_in_small_blocks_equals_sorting(metric):
    bags, queries = ragged(range(1, 31)), ragged([4, 1, 40], seed=1)
    with sm.config(block_size=5000):
        found, positions = sm.BagNeighbors(7, metric=metric).fit(bags).kneighbors(queries)
    truth = distances(queries, bags, metric)
    assert_array_equal(positions, truth.argsort()[:, :7])
    assert_allclose(found, np.sort(truth)[:, :7], rtol=1e-5)


@pytest.mark.parametrize("k", [5, 40, 89])
def test_few_or_many_neighbours_with_ties_equal_a_stable_sort(k):
    points = np.random.default_rng(0).integers(20, size=90).astype(float)
    with sm.config(block_size=50_000):
        found, positions = sm.BagNeighbors(k).fit(list(points[:, None, None])).kneighbors()
    truth = np.abs(points - points[:, None]) + np.diag(np.full(90, np.inf))
    assert_array_equal(positions, truth.argsort(kind="stable")[:, :k])
    assert_array_equal(found, np.sort(truth)[:, :k])


def test_ties_go_to_the_earlier_bag_and_no_bag_finds_itself():
    found, positions = sm.BagNeighbors(10).fit([np.ones((2, 3))] * 4).kneighbors()
    assert positions.tolist() == [[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]]
    assert not found.any()


@pytest.mark.parametrize("metric", METRICS)
def test_the_reported_recall_holds_on_new_queries(metric):
    index = sm.BagNeighbors(metric=metric, method="approximate", recall=0.9).fit(BAGS)
    found, positions = index.kneighbors(QUERIES)
    truth = sm.pairwise_bag_distances(QUERIES, BAGS, metric)
    assert 0.9 <= index.recall_ <= 1
    assert abs(recall(positions, truth.argsort()[:, :10]) - index.recall_) < 0.04
    assert index.method_ == "approximate"
    assert_allclose(found, np.take_along_axis(truth, positions, axis=1), rtol=1e-5)


@pytest.mark.parametrize("metric", ["min", "max", "chamfer"])
@pytest.mark.parametrize(
    "bags",
    [ragged([1, 2], d=1), ragged([300, 500, 1, 70, 90], d=3), [np.ones((3, 2))] * 40, ragged([1] * 60, d=1)],
    ids=["two", "large", "identical", "single"],
)
def test_an_index_of_awkward_bags_finds_the_true_distances(metric, bags):
    index = sm.BagNeighbors(3, metric=metric, method="approximate", recall=1).fit(bags)
    exact = sm.BagNeighbors(3, metric=metric, method="exact").fit(bags)
    assert_allclose(index.kneighbors()[0], exact.kneighbors()[0], rtol=1e-5)
    assert_allclose(index.kneighbors(bags, 100)[0], exact.kneighbors(bags, 100)[0], rtol=1e-5)


@pytest.mark.parametrize("metric", METRICS)
def test_a_whole_scan_of_the_codes_alone_ranks_nearly_as_the_metric_does(metric):
    bags, queries = ragged(np.arange(300) % 23 + 1, d=12), ragged(range(1, 41), d=12, seed=1)
    search = sm.BagNeighbors(metric=metric, rank=3, method="exact").fit(bags)
    index = approximate.build_index(search.references_.bags, search.metric_, 0)
    block = sm.Bags.from_arrays(queries).loader(np.arange(40), {"itself": np.full(40, -1)})()
    proposed = index.candidates(scaled(block, search.metric_.scaler), 1.0, 10)
    assert recall(proposed, search.kneighbors(queries, 6)[1]) == 1


@pytest.mark.parametrize("method", ["exact", "approximate"])
def test_a_bag_of_a_million_finds_itself_without_comparing_its_instances(method):
    bags = [*BAGS[:200], np.random.default_rng(0).standard_normal((1_000_000, 9), np.float32)]
    search = sm.BagNeighbors(1, metric="chamfer", method=method, recall=0.5).fit(bags[150:])
    assert [found.item() for found in search.kneighbors(bags[-1:])] == [0, 50]


def test_auto_follows_the_size(monkeypatch):
    assert sm.BagNeighbors().fit(BAGS).method_ == "exact"
    monkeypatch.setattr(search, "_EXACT_INSTANCES", 1000)
    assert sm.BagNeighbors().fit(BAGS).method_ == "approximate"


@pytest.mark.parametrize("metric", ["min", "max", "chamfer"])
def test_bags_left_on_disk_give_the_same_index_and_are_saved_with_it(metric, tmp_path, monkeypatch):
    index = sm.BagNeighbors(metric=metric, method="approximate", recall=0.8)
    expected = index.fit(BAGS[:300]).kneighbors(QUERIES)
    monkeypatch.setattr(references, "_HEADROOM", np.inf)
    with sm.config(block_size=40_000):
        index.fit(BAGS[:300].to_zarr(tmp_path / "bags"))
        assert index.references_.values is None
        assert recall(index.kneighbors(QUERIES)[1], expected[1]) > 0.99
    sm.save_model(index, tmp_path / "index.smil")
    shutil.rmtree(tmp_path / "bags")
    assert recall(sm.load_model(tmp_path / "index.smil").kneighbors(QUERIES)[1], expected[1]) > 0.99


@pytest.mark.parametrize("metric", ["min", "chamfer"])
def test_an_index_serves_a_cluster(metric, cluster):
    from distributed import Client

    index = sm.BagNeighbors(metric=metric, method="approximate").fit(BAGS[:300])
    expected = index.kneighbors(QUERIES)
    with sm.config(block_size=30_000), Client(cluster):
        assert_allclose(index.kneighbors(QUERIES)[0], expected[0], rtol=1e-6)


@pytest.mark.parametrize("options", [{"recall": 0}, {"method": "fast"}, {"n_neighbors": 0}, {"rank": 0}])
def test_bad_parameters_are_named(options):
    with pytest.raises(sm.InputError, match=next(iter(options))):
        sm.BagNeighbors(**options).fit(BAGS)


def test_the_command(cli):
    sm.Bags.from_arrays([[[0.0]], [[1.0], [9.0]], [[5.0]]], ids=["007", "7", "NA"]).to_zarr("bags.zarr")
    sm.Bags.from_arrays([[[8.5]]], ids=["new"]).to_zarr("new.zarr")
    cli("neighbors", "bags.zarr", "-k", 1, "--out", "near.parquet")
    assert pyarrow.parquet.read_table("near.parquet").to_pydict() == {
        "bag": ["007", "7", "NA"],
        "rank": [1, 1, 1],
        "neighbor": ["7", "007", "7"],
        "distance": [1, 1, 4],
    }
    printed = cli("neighbors", "bags.zarr", "--queries", "new.zarr", "--metric", "max")
    assert printed.replace('"', "").split()[1:] == ["new,1,NA,3.5", "new,2,7,7.5", "new,3,007,8.5"]
