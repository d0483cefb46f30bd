"""--dry-run, and the forms that predictions are written in."""

import json
import os
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

import scalemil as sm
from scalemil.engine.tally import tally
from tests.stores import files_in


@pytest.fixture
def data(cli):
    bags = sm.make_bags(2000, 10, 8)
    bags = bags.to_zarr("data.zarr", ids=[f"={at:04}" for at in range(2000)])
    sm.save_model(sm.MIFV(2, random_state=0).fit(bags), "model.smil")
    return bags


@pytest.mark.parametrize(
    "command",
    [
        "generate out --bags 500",
        "convert data.zarr out",
        "convert data.zarr out.csv",
        "encode data.zarr --set n_components=4 --out out",
        "train data.zarr --set n_components=4 --out out",
        "predict model.smil data.zarr --out out",
    ],
)
def test_a_dry_run_writes_nothing_and_foretells_the_output(cli, data, command, monkeypatch):
    monkeypatch.setattr("scalemil.cli.estimates._FITTED_BAGS", 500)
    before = files_in(Path())
    estimate = json.loads(cli(*command.split(), "--dry-run", "--json"))
    assert files_in(Path()) == before and estimate["fits"]
    with tally() as used:
        cli(*command.split())
    written = sum(map(len, files_in(Path()).values())) - sum(map(len, before.values()))
    assert estimate["output_bytes"] == pytest.approx(written, rel=0.1)
    if command.startswith("train"):
        assert estimate["passes"] == pytest.approx(len(used["pass"]), rel=0.5)


def test_a_dry_run_does_not_scale_a_bounded_sample_with_the_data(cli):
    cli("generate", "many.zarr", "--bags", 20_000, "--instances", 2, "--features", 3)
    options = "--model mi-kernel --out m --memory 8GB --dry-run --json"
    estimate = json.loads(cli("train", "many.zarr", *options.split()))
    assert estimate["fits"] and estimate["output_bytes"] < 500_000


def test_a_dry_run_says_when_the_disk_is_too_small(cli, data, monkeypatch):
    monkeypatch.setattr("scalemil.cli.estimates.free_disk", lambda target: 1000)
    assert "no: the disk is too full" in cli("convert", "data.zarr", "out", "--dry-run")


@pytest.mark.parametrize("view", [slice(None), slice(100, None, 3), slice(None, None, -1)])
@pytest.mark.parametrize("name", ["p.csv", "p.parquet", "parts/"])
def test_predictions_follow_the_bags(data, name, view):
    model, bags = sm.load_model("model.smil"), data[view]
    with sm.config(block_size=30_000):
        sm.write_predictions(model, bags, name)
    table = pyarrow.csv.read_csv(name) if name == "p.csv" else pyarrow.parquet.read_table(name)
    assert table["bag"].to_pylist() == ["'" * (name == "p.csv") + id for id in bags.ids]
    np.testing.assert_allclose(table["score_1"], model.predict_proba(bags)[:, 1], atol=1e-5)


def test_a_folder_of_predictions_replaces_only_its_own_kind(data):
    model = sm.load_model("model.smil")
    with sm.config(block_size=30_000):
        sm.write_predictions(model, data, "parts/")
    with pytest.raises(sm.StoreError, match="--overwrite"):
        sm.write_predictions(model, data, "parts/")
    sm.write_predictions(model, data[:5], "parts/", overwrite=True)
    assert len(pyarrow.parquet.read_table("parts")) == 5
    os.mkdir("other")
    for name in ("part-0.parquet", "_SUCCESS"):
        Path("other", name).touch()
    for folder in ("data.zarr/", "other/"):
        with pytest.raises(sm.StoreError, match="not a folder of predictions"):
            sm.write_predictions(model, data, folder, overwrite=True)
