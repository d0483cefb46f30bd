import json

import h5py
import numpy as np
import pytest

import scalemil as sm
from tests.planted import planted


def noise(n=120, d=6, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=(size, d)) for size in random.integers(4, 12, n)], np.arange(n) % 2


def found(*args, **options):
    return [(f.severity, f.kind, f.message) for f in sm.check(*args, **options)]


@pytest.mark.parametrize(("n", "d"), [(12, 500), (120, 6), (3000, 1), (3000, 2)])
def test_noise_raises_no_alarm(n, d):
    assert [found(*noise(n, d, seed)) for seed in range(3)] == [[], [], []]


def test_every_bad_array_is_named():
    arrays, y = noise()
    arrays[0], arrays[7], arrays[8] = arrays[0][:, :5], arrays[7][:0], "text"
    arrays[20][1, 2], arrays[21][0, 0], arrays[90][3, 5] = np.nan, np.inf, np.nan
    starts = ["Bag 8 holds", "Bag 0 has 5 features", "Bag 7 is empty", "Bag '20' has NaN in row 1, feature 2"]
    starts += ["Bag '21' has an infinite value", "Bag '90' has NaN"]
    messages = [message for severity, _, message in found(arrays, y) if severity == "error"]
    assert [message[: len(start)] for message, start in zip(messages, starts, strict=True)] == starts


def test_a_flood_of_faults_is_cut_short():
    findings = found([np.full((2, 2), np.nan)] * 5000)
    assert len(findings) == 100 and findings[-1][2].endswith("may follow.")


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float64])
def test_duplicates_in_any_order_matter_only_across_groups(dtype):
    arrays, y = noise()
    arrays = [(30 * np.abs(bag)).astype(dtype) for bag in arrays]
    arrays[101] = arrays[100][::-1]
    with sm.config(block_size=2000):
        ((severity, kind, message),) = found(arrays, y)
    assert (severity, kind) == ("error", "duplicates") and "'100' and '101'" in message
    assert not found(arrays, y, groups=np.arange(120) // 2)


def test_twins_are_noticed_unless_they_share_a_group():
    arrays, y = noise()
    arrays[3] = arrays[2] + 0.01 * np.random.default_rng(0).normal(size=arrays[2].shape)
    ((_, kind, message),) = found(arrays, y)
    assert kind == "near_duplicates" and "'2' and '3'" in message
    assert not found(arrays, y, groups=np.arange(120) // 2)


@pytest.mark.parametrize("labels", [np.arange(120) % 2, np.arange(120) % 3, np.linspace(0, 1, 120)])
def test_a_copy_of_the_label(labels):
    arrays, _ = noise()
    for bag, label in zip(arrays, labels, strict=True):
        bag[:, 4] = 7 - 2 * label
    ((severity, kind, message),) = found(arrays, labels)
    assert (severity, kind) == ("error", "label_leak") and message.startswith("Feature 4 ")


def test_a_copy_of_instance_labels_is_an_error_and_a_strong_feature_a_warning():
    arrays, y = planted()
    assert [finding[:2] for finding in found(arrays, y)] == [("warning", "label_leak")]
    for bag, label in zip(arrays, y, strict=True):
        bag[:, 0] = label * (np.arange(len(bag)) == 0)
    assert [finding[:2] for finding in found(arrays, y)] == [("error", "label_leak")]


def test_the_leak_in_a_public_copy_of_musk(public_data, cli):
    leaking = sm.open_bags(public_data / "formats" / "musk1_label_leak.mat")
    assert [finding.message[:11] for finding in sm.check(leaking)] == ["Feature 166"]
    assert "Nothing is amiss" in cli("check", public_data / "classic" / "musk1.csv")


def test_bag_size_that_predicts_the_label():
    arrays, _ = noise(300)
    sizes = np.array([len(bag) for bag in arrays])
    for labels in (sizes > 7, abs(sizes - 7.5) > 2):
        ((_, kind, message),) = found(arrays, labels)
        assert kind == "bag_size" and ("AUC 1.00" in message or "AUC 0.9" in message)


def test_gaps_and_misspellings_in_labels():
    arrays, y = noise()
    labels = [None, "Tumour", *np.array(["normal", "tumour"])[y[2:]].tolist()]
    gap, misspelling = (message for _, _, message in found(arrays, labels))
    assert "no label: 1" in gap and "'Tumour'" in misspelling
    assert found(arrays, 0 * y)[0][:2] == ("error", "labels")


def test_the_command_lists_every_bad_file_of_a_folder(cli, tmp_path, capsys):
    from scalemil.cli.main import main

    def errors():
        code = main(["check", "slides", "--json"])
        printed = json.loads(capsys.readouterr().out)
        assert code == (printed["errors"] > 0)
        return [finding["message"] for finding in printed["findings"]]

    def write(name, values):
        with h5py.File(tmp_path / "slides" / f"{name}.h5", "w") as file:
            file["features"] = values

    (tmp_path / "slides").mkdir()
    for at, bag in enumerate(noise(12)[0]):
        write(at, bag)
    assert errors() == []
    write("holed", np.full((3, 6), np.nan))
    assert ["holed" in message for message in errors()] == [True]
    write("narrow", np.ones((3, 5)))
    (tmp_path / "slides" / "blank.h5").touch()
    (tmp_path / "slides" / "cut.h5").write_bytes((tmp_path / "slides" / "0.h5").read_bytes()[:900])
    assert all(name in "".join(errors()) for name in ("narrow.h5", "blank.h5", "cut.h5"))


def test_a_damaged_chunk_of_a_store(tmp_path):
    sm.Bags.from_arrays(*noise()).to_zarr(tmp_path / "bags.zarr")
    chunk = max((tmp_path / "bags.zarr").rglob("*"), key=lambda path: path.is_file() * path.stat().st_size)
    data = bytearray(chunk.read_bytes())
    data[100] ^= 1
    chunk.write_bytes(data)
    ((severity, kind, message),) = found(sm.open_bags(tmp_path / "bags.zarr"))
    assert (severity, kind) == ("error", "unreadable") and "bags.zarr" in message
