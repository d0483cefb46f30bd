"""Stores and model files from every released format still open, and mean the same."""

import json
from pathlib import Path

import numpy as np
import pytest

import scalemil as sm
from tests.released import make_indexes, make_parts
from tests.released.make import outputs

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    "folder", [path.parent for path in sorted(HERE.glob("format-*/store"))], ids=lambda path: path.name
)
def test_the_store_opens_whole(folder):
    bags, expected = sm.open_bags(folder / "store"), json.loads((folder / "expected.json").read_text())
    assert np.concatenate(list(bags)).sum(dtype=float) == pytest.approx(expected["total"])
    assert bags.sizes.tolist() == expected["sizes"]
    assert (bags.ids[7], bags.labels[7], bags.groups[7]) == ("007", "yes", 3)


@pytest.mark.parametrize("path", sorted(HERE.glob("format-*/*.smil")), ids=lambda path: path.stem)
def test_a_model_gives_the_same_scores(path):
    expected = json.loads((path.parent / "expected.json").read_text())["models"][path.stem]
    model, bags = sm.load_model(path), sm.open_bags(path.parent / "store")[:6]
    assert outputs(model, bags) == pytest.approx(expected, rel=1e-3, abs=1e-3)
    assert len(model.instance_scores(bags)[0]) == bags.sizes[0]


@pytest.mark.parametrize("path", sorted(HERE.glob("format-*/parts/*.smil")), ids=lambda path: path.stem)
def test_an_encoder_or_variant_gives_the_same_output(path):
    with np.load(path.parent / "expected.npz") as expected:
        found = make_parts.outputs(sm.load_model(path), sm.open_bags(path.parents[1] / "store")[:6])
        assert found == pytest.approx(expected[path.stem], rel=1e-3, abs=2e-3)


@pytest.mark.parametrize("path", sorted(HERE.glob("format-*/indexes/*.smil")), ids=lambda path: path.stem)
def test_an_index_gives_the_same_votes(path):
    model = sm.load_model(path)
    assert model.neighbors_.method_ == "approximate"
    with np.load(path.parent / "expected.npz") as expected:
        assert make_indexes.outputs(model) == pytest.approx(expected[path.stem], abs=1e-4)
