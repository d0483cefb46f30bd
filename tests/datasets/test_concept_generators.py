import numpy as np
import pytest
from numpy.testing import assert_array_equal

import scalemil as sm


def counts_of(bags, n_concepts):
    marks = bags.instance_column("concept")[:, None] == np.arange(n_concepts)
    return np.add.reduceat(marks, np.cumsum(bags.sizes) - bags.sizes, dtype=int)


@pytest.mark.parametrize(
    ("kind", "least", "most"), [("presence", 1, 99), ("threshold", 3, 99), ("count", 3, 5)]
)
def test_labels_follow_the_counts(kind, least, most):
    bags = sm.make_concept_bags(400, kind=kind, n_concepts=3, least=3, most=5)
    counts = counts_of(bags, 3)
    assert_array_equal(bags.labels, ((least <= counts) & (counts <= most)).all(axis=1))
    assert 0.4 < bags.labels.mean() < 0.6
    assert abs(np.corrcoef(bags.sizes, bags.labels)[0, 1]) < 0.15


def test_labels_follow_the_attraction_and_repulsion_points():
    bags = sm.make_attraction_bags(400, n_features=2, n_attraction=2, n_repulsion=2, radius=0.1)
    values, concepts = np.concatenate(list(bags)), bags.instance_column("concept")
    for concept in range(4):
        reach = np.linalg.norm(values - values[concepts == concept].mean(axis=0), axis=1)
        assert reach[concepts == concept].max() < 0.115
        assert reach[concepts != concept].min() > 0.085
    counts = counts_of(bags, 4)
    assert_array_equal(bags.labels, counts[:, :2].all(axis=1) & ~counts[:, 2:].any(axis=1))


def test_label_sets_are_the_same_in_any_view_and_in_a_store(tmp_path):
    bags = sm.make_multilabel_bags(50, 9, 4, n_labels=6)
    stored = bags.to_zarr(tmp_path / "bags.zarr")
    assert_array_equal(stored.labels, bags.labels)
    assert_array_equal(bags[[31, 4]].load()[0], stored[31])
    witnesses = np.add.reduceat(
        bags.instance_column("witness"), np.cumsum(bags.sizes) - bags.sizes, dtype=int
    )
    assert (witnesses >= bags.labels.sum(axis=1)).all()
    assert bags.labels.sum(axis=1).max() == 3


def test_impossible_requests_are_refused():
    with pytest.raises(sm.InputError, match="most must be"):
        sm.make_concept_bags(least=3, most=2)
    with pytest.raises(sm.InputError, match="Lower radius"):
        sm.make_attraction_bags(n_features=1)
    with pytest.raises(sm.BudgetError):
        sm.make_concept_bags(10**11)
