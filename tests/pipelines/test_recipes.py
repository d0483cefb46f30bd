import json
import runpy
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

import scalemil as sm

RECIPES = Path(__file__).parents[2] / "pipelines"


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(RECIPES / f"{name}.py"), run_name="__main__")

    return run


@pytest.fixture
def new(recipe):
    """Writes train.zarr and new.zarr, and returns the latter."""
    bags = sm.make_bags(500, 10, 8, noise=0, separation=6)
    bags[:400].to_zarr("train.zarr")
    return bags[400:].to_zarr("new.zarr")


def accuracy(table, bags):
    return np.mean(table["prediction"].to_numpy() == bags.labels)


def test_convert_to_zarr(recipe):
    Path("a.csv").write_text("bag,active,x\nm1,1,0.5\nm1,1,1.5\n")
    Path("b.csv").write_text("bag,active,x\nm2,0,2\n")
    recipe("convert_to_zarr", "out.zarr", "a.csv", "b.csv", "--label", "active", "--dtype", "float32")
    bags = sm.open_bags("out.zarr")
    assert (bags.ids.tolist(), bags.labels.tolist(), bags.dtype) == (["m1", "m2"], [1, 0], np.float32)
    assert [bag.tolist() for bag in bags] == [[[0.5], [1.5]], [[2]]]


@pytest.mark.parametrize("on_cluster", [False, True])
def test_encode_and_train(recipe, new, on_cluster, request):
    options = ["--scheduler", request.getfixturevalue("cluster").scheduler_address] if on_cluster else []
    recipe("encode_and_train", "train.zarr", "new.zarr", "out", "--components", 2, *options)
    table = pyarrow.parquet.read_table("out/predictions.parquet")
    assert accuracy(table, new) > 0.85
    assert table["prediction"].to_pylist() == sm.load_model("out/model.smil").predict(new).tolist()


def test_the_search_shares_codebooks(recipe, new, monkeypatch):
    fits, fit = [], sm.FisherEncoder._fit
    monkeypatch.setattr(
        sm.FisherEncoder, "_fit", lambda self, bags: fits.append(len(bags)) or fit(self, bags)
    )
    recipe(
        "search_with_dask_ml", "train.zarr", "m.smil", "--components", 1, 2, "--C", 0.1, 1, 10, "--folds", 2
    )
    assert sorted(fits) == [200] * 4 + [400]
    assert sm.load_model("m.smil").score(new, new.labels) > 0.85


def test_the_search_on_a_cluster(recipe, new, cluster):
    options = ["--components", 2, "--C", 1e-6, 1, "--folds", 2]
    scores = [
        recipe("search_with_dask_ml", "train.zarr", name, *options, *more)["search"].cv_results_[
            "mean_test_score"
        ]
        for name, more in {"a.smil": [], "b.smil": ["--scheduler", cluster.scheduler_address]}.items()
    ]
    np.testing.assert_allclose(*scores)


def test_citation_knn(recipe, new):
    assert (
        recipe("citation_knn", "train.zarr", "new.zarr", "p.csv")["model"].neighbors_.method_ == "approximate"
    )
    assert accuracy(pyarrow.csv.read_csv("p.csv"), new) > 0.8


def test_slides_to_result(recipe):
    slides, rows = sm.make_bags(40, 60, 8, noise=0, separation=8), ["case_id,slide_id,label"]
    Path("features").mkdir()
    for at, patches in enumerate(slides):
        with h5py.File(f"features/s{at:02}.h5", "w") as file:
            # The second coordinate says whether the patch is a witness.
            truth = slides[at : at + 1].instance_column("witness")
            file["features"], file["coords"] = patches, np.c_[np.arange(len(patches)), truth]
        rows.append(f"p{at // 2},s{at:02},{slides.labels[at]}")
    Path("labels.csv").write_text("\n".join(rows))
    recipe("slides_to_result", "features", "labels.csv", "out", "--group", "case_id", "--folds", 3)
    patches = json.loads(Path("out/key-patches.json").read_text())
    assert np.mean([patches[f"s{at:02}"][0][1] for at in np.flatnonzero(slides.labels)]) > 0.8
    assert {"report.html", "held-out.csv", "model.smil"} < {path.name for path in Path("out").iterdir()}
