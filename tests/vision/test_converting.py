"""Folders and lists of images as bags."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.pipeline import make_pipeline

import scalemil as sm
from scalemil import vision

SCENES = vision.make_scenes(12, size=(64, 48))
IDS = [f"{label}/{at:06}.png" for label in (0, 1) for at in range(label, 12, 2)]


@pytest.fixture
def folder(tmp_path):
    SCENES.save(tmp_path / "images", ".png")
    return tmp_path / "images"


def assert_same(bags, other):
    np.testing.assert_array_equal(np.vstack(list(bags)), np.vstack(list(other)))
    np.testing.assert_array_equal(bags.instance_column("box"), other.instance_column("box"))
    assert bags.ids.tolist() == other.ids.tolist() and bags.labels.tolist() == other.labels.tolist()


def test_convert_labels_by_folder_keeps_boxes_and_decodes_once(cli, folder, monkeypatch):
    opened, open_image = [], Image.open
    monkeypatch.setattr(
        Image, "open", lambda path, **options: opened.append(path) or open_image(path, **options)
    )
    (folder / "0" / "._000000.png").write_text("left by a Mac")
    cli("convert", folder, "bags.zarr", "--generator", "sbn", "--generator-set", "size=10")
    bags, last = sm.open_bags("bags.zarr"), vision.SBN(10)(SCENES.images[-1])
    assert len(opened) == len(set(opened)) == 12
    assert bags.ids.tolist() == IDS and bags.labels.tolist() == ["0"] * 6 + ["1"] * 6
    np.testing.assert_array_equal(bags[-1], last.features)
    np.testing.assert_array_equal(bags[-1:].instance_column("box"), last.boxes)


def test_workers_and_a_store_change_nothing(folder, tmp_path):
    with sm.config(workers=1):
        alone = vision.image_bags(folder, "jseg")
    with sm.config(workers=3, block_size=100):
        assert_same(vision.image_bags(folder, "jseg", out=tmp_path / "bags.zarr"), alone)


def test_a_cluster_runs_a_feature_function(folder, client):
    generator = vision.SlidingWindows([0.5], features=lambda patch: patch.max(axis=(0, 1)))
    np.testing.assert_array_equal(
        vision.image_bags(folder, generator)[-1], generator(SCENES.images[-1]).features
    )


@pytest.mark.parametrize(
    "spell", [str, lambda name: name[2:], lambda name: name[2:-4]], ids=["path", "name", "stem"]
)
def test_a_table_gives_labels_and_groups(cli, folder, spell):
    rows = [f"{spell(name)},{'ab'[at % 2]},p{at // 3}" for at, name in enumerate(IDS)]
    Path("labels.csv").write_text("\n".join(["file,kind,patient", *rows[::-1]]))
    options = "--generator", "row", "--labels", "labels.csv", "--label", "kind", "--group", "patient"
    cli("convert", folder, "bags.zarr", *options)
    bags = sm.open_bags("bags.zarr")
    assert bags.ids.tolist() == IDS and bags.labels.tolist() == ["a", "b"] * 6
    assert bags.groups.tolist() == [f"p{at // 3}" for at in range(12)]
    Path("labels.csv").write_text("\n".join(["file,kind,patient", *rows[1:]]))
    assert "000000" in cli("convert", folder, "less.zarr", *options, fails=True)
    assert (
        json.loads(cli("convert", folder, "less.zarr", *options, "--unlabelled", "skip", "--json"))["bags"]
        == 11
    )


@pytest.mark.parametrize("at", [0, 7])
def test_a_damaged_image_is_named_and_may_be_skipped(cli, folder, at):
    (folder / IDS[at]).write_text("not a picture")
    assert IDS[at] in cli("convert", folder, "bags.zarr", "--generator", "sb", fails=True)
    assert [path.name for path in Path().iterdir()] == ["images"]
    bags = vision.image_bags(folder, "sb", skip_damaged=True)
    assert bags.ids.tolist() == IDS[:at] + IDS[at + 1 :] and IDS[at] in bags.source.notes[-1]
    assert_same(vision.image_bags(folder, "sb", skip_damaged=True, out="bags.zarr"), bags)


def test_mistakes_get_a_message(cli, folder):
    def error(*options, source=folder):
        return cli("convert", source, "bags.zarr", *options, fails=True)

    assert "--generator" in error()
    assert "'sbn'" in error("--generator", "snb")
    assert "no parameter 'side'" in error("--generator", "sbn", "--generator-set", "side=3")
    Path("empty").mkdir()
    assert "no images" in error("--generator", "sbn", source="empty")
    (folder / IDS[0]).rename(folder / "loose.png")
    assert "loose.png is in none" in error("--generator", "sbn")


def test_a_link_back_up_is_not_followed(folder):
    (folder / "1" / "again").symlink_to(folder)
    assert vision.image_bags(folder, "row").ids.tolist() == IDS


def test_a_model_refuses_bags_made_with_other_parameters(cli, folder):
    cli(
        "train",
        folder,
        "--generator",
        "sb",
        "--generator-set",
        "size=4",
        "--model",
        "pooling",
        "--out",
        "m.smil",
    )
    assert "size=4" in cli("predict", "m.smil", folder, "--generator", "sb", fails=True)


def test_a_pipeline_from_images_can_be_saved(tmp_path):
    model = make_pipeline(vision.SB(), sm.PoolingClassifier("max")).fit(SCENES.images, SCENES.labels)
    sm.save_model(model, tmp_path / "m.smil")
    loaded = sm.load_model(tmp_path / "m.smil")
    np.testing.assert_array_equal(
        loaded.decision_function(SCENES.images), model.decision_function(SCENES.images)
    )


def test_bags_that_cannot_fit_are_refused_early():
    with sm.config(memory="2GB"), pytest.raises(sm.BudgetError, match="scalemil convert"):
        vision.image_bags(SCENES.images[:1] * 20_000, "windows")
