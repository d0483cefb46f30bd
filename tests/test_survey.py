"""The survey's logic, and that its peers do the same jobs. Nothing here depends on a speed."""

import signal
import sys

import numpy as np
import pytest

import scalemil as sm
from scalemil.base import registry

if sys.platform != "linux":
    pytest.skip("the survey runs on Linux", allow_module_level=True)

from benchmarks.survey import catalog, measuring, plots, rows, tables
from benchmarks.survey.machine import Machine
from benchmarks.survey.peers import pairs
from benchmarks.survey.rows import Row
from benchmarks.survey.shapes import Data, Shape
from benchmarks.survey.subject import Subject
from benchmarks.survey.subjects.formats import FORMATS


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return Data(Shape(0, 0, instances=4, features=5), 12, tmp_path_factory.mktemp("survey"))


def row(subject, seconds=1.0, shape="usual", bags=100, status="ok", **fields):
    fields = {"their_seconds": 1.0, "their_status": "ok", "peak_mb": 5.0, "budget_mb": 9.0} | fields
    return Row(subject, "model", shape, "list", bags, status, seconds, **fields)


def test_every_feature_has_a_subject_and_a_new_one_is_missed(monkeypatch):
    assert catalog.uncovered() == []
    monkeypatch.setitem(registry.MODELS, "new", "NewModel")
    assert catalog.uncovered() == ["NewModel"]


def test_filters_choose_rows():
    def planned(*filters):
        return [step[1:] for step in catalog.plan(catalog.select(["mifv"]), *filters)]

    assert planned(["10x", "wide"], None) == [("10x", ["list", "store", "cluster"]), ("wide", ["store"])]
    assert planned(["shuffled"], ["list", "cluster"]) == [("shuffled", ["cluster"])]
    assert [subject.name for subject in catalog.select(["read-csv-*"])] == [
        "read-csv-gz",
        "read-csv-scattered",
    ]
    with pytest.raises(ValueError, match="no subject mfiv"):
        catalog.select(["mfiv"])


def test_faults_come_first_and_then_gaps():
    expected = [
        row("crash", None, status="crashed"),
        row("late", 6, status="timed out"),
        row("heavy", 0.1, peak_mb=10.0),
        row("refusal", None, status="refused"),
        row("far from its limit", 50, their_status=""),
        row("level with its peer"),
        row("brief", 0.03, their_seconds=0.001),
        row("ahead", 0.1, their_status="timed out"),
    ]
    assert rows.worst_first(expected[::-1]) == expected
    assert [each.gap for each in expected[4:]] == pytest.approx([5, 2, 0.6, 0.2])
    assert [each.subject for each in expected if each.behind] == ["level with its peer", "brief"]
    assert "more than 10.0×" in tables.cells(expected[-1])


def test_the_limit_is_the_slower_of_arithmetic_and_reading():
    machine = Machine(flops=100, bytes_a_second=10, start_seconds=1)
    assert machine.limit(500, 20) == ("arithmetic limit", 5)
    assert machine.limit(100, 20) == ("read limit", 2)


def test_rows_are_saved_updated_and_redrawn(tmp_path):
    first = [row("a", note='with, "marks"'), row("a", 10.0, "10x", 1000), row("b", None, status="refused")]
    rows.write(first, tmp_path / "speed.csv")
    assert rows.read(tmp_path / "speed.csv") == first
    updated = rows.merged(first, [row("a", 40.0, "10x", 1000)])
    assert [(each.growth, each.grows_too_fast) for each in updated] == [
        (None, False),
        (4, True),
        (None, False),
    ]
    assert "4.0!" in tables.page(updated)
    plots.draw(updated, tmp_path)
    assert "0.03×" in (tmp_path / "speed-peers.svg").read_text()
    assert rows.merged(first, [row("a", 40.0, "10x", 3000)])[1].growth is None


@pytest.mark.parametrize(
    ("job", "status"),
    [
        (lambda: None, "ok"),
        (lambda: sm.MIFV().fit([]), "refused"),
        (lambda: 1 / 0, "crashed"),
        (lambda: signal.raise_signal(signal.SIGALRM), "timed out"),
    ],
)
def test_each_ending_is_told_apart(job, status, tmp_path, monkeypatch):
    monkeypatch.setitem(catalog.SUBJECTS, "trial", Subject("trial", "model", (), lambda case: job))
    request = measuring.Request("trial", "small", 10, "list", 600, 2**30, tmp_path)
    assert measuring.answer(request, lambda: None).status == status


def test_a_shuffled_view_has_the_bags_of_the_list(tmp_path):
    data = Data(Shape(0, 0, shuffled=True), 20, tmp_path)
    view = data.stored()
    assert (np.diff(view.index) < 0).any()
    np.testing.assert_array_equal(np.concatenate(list(view)), data.packed.values)
    np.testing.assert_array_equal(view.labels, data.labels)


@pytest.mark.parametrize("name", FORMATS)
def test_both_sides_read_the_same_bags(name, data):
    source, peers, _ = FORMATS[name]
    given = source(data)
    for arrays in (list(sm.open_bags(given)), *(read(given).arrays() for read in peers.values())):
        sums = sorted(bag.sum() for bag in arrays)
        assert sums == pytest.approx(sorted(bag.sum() for bag in data.arrays), abs=1e-4)


def test_the_peers_of_pairs_compute_the_same_matrices(data):
    bags = data.packed
    for theirs, ours in [
        (pairs.minimal_hausdorff(bags), sm.pairwise_bag_distances(data.arrays)),
        (pairs.average_hausdorff(bags, bags), sm.pairwise_bag_distances(data.arrays, metric="average")),
        (pairs.set_kernel(bags, 0.2), sm.pairwise_bag_kernels(data.arrays, gamma=0.2)),
    ]:
        np.testing.assert_allclose(theirs, ours, atol=5e-3)
