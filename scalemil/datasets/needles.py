"""Bags whose witnesses are very few: in a small box, or shifted a little among clusters."""

from typing import Any

import numpy as np

from scalemil.bags.collection import Bags
from scalemil.bags.source import PackedSource
from scalemil.base.parameters import check_count, check_positive, seed_from
from scalemil.datasets.shapes import check_counts
from scalemil.engine import budget
from scalemil.errors import InputError


def plan_witnesses(
    n_bags: int, n_instances: int, n_features: int, n_witnesses: int, random_state: Any
) -> tuple[np.random.Generator, np.ndarray]:
    """Checks sizes. Gives a generator, and a (bags, instances) mask with witnesses in every second bag."""
    check_counts(n_bags=n_bags, n_instances=n_instances, n_features=n_features)
    budget.require(n_bags * n_instances * (4 * n_features + 16), "The generated data", "ask for fewer bags")
    random = np.random.default_rng(seed_from(random_state))
    witness = (np.arange(n_bags) % 2 == 1)[:, None] & (np.arange(n_instances) < n_witnesses)
    return random, random.permuted(witness, axis=1)


def labelled_bags(values: np.ndarray, witness: np.ndarray, **columns: np.ndarray) -> Bags:
    """Bags from (bags, instances, features) `values`, labelled 1 where the mask `witness` has any."""
    sizes = np.full(len(values), values.shape[1])
    source = PackedSource(values.reshape(-1, values.shape[2]), sizes, {"witness": witness.ravel(), **columns})
    source.labels = np.asarray(witness.any(axis=1), np.int64)
    return Bags(source)


def make_hypercube_bags(
    n_bags: int = 1000,
    n_instances: int = 150,
    n_features: int = 50,
    *,
    n_relevant: int = 8,
    low: float = 0.1,
    high: float = 0.2,
    shell: float = 0.025,
    random_state: Any = 0,
) -> Bags:
    """The MI-GBT paper's punctured hypercube. Every second bag has one witness, marked in ``witness``.

    Instances are uniform in the unit cube. A witness, and no other, has its first `n_relevant` features
    between `low` and `high`, and not all of them further than `shell` inside those bounds.
    """
    random, witness = plan_witnesses(n_bags, n_instances, n_features, 1, random_state)
    check_count("n_relevant", n_relevant)
    check_positive("shell", shell)
    if n_relevant > n_features or not (
        0 <= low < high <= 1 and high - low <= 0.9 and shell >= (high - low) / 1e3
    ):
        raise InputError(
            "n_relevant must not exceed n_features, low and high must rise within 0 to 1 by at most 0.9, "
            "and shell must be at least a thousandth of that."
        )
    values = random.random((witness.size, n_features), np.float32)
    wanted, pending = witness.ravel(), np.arange(witness.size)
    while len(pending):
        relevant = values[pending, :n_relevant]
        depth = np.minimum(relevant - low, high - relevant).min(axis=1)
        pending = pending[((depth >= 0) & (depth < shell)) != wanted[pending]]
        fresh = random.random((len(pending), n_relevant))
        values[pending, :n_relevant] = np.where(wanted[pending, None], low + (high - low) * fresh, fresh)
    return labelled_bags(values.reshape(n_bags, n_instances, n_features), witness)


def make_square_bags(n_bags: int = 200, n_instances: int = 20, *, random_state: Any = 0) -> Bags:
    """The MI-GBT paper's picture in two dimensions: only witnesses lie in the square [0.1, 0.2]²."""
    return make_hypercube_bags(n_bags, n_instances, 2, n_relevant=2, shell=1, random_state=random_state)


def make_rare_witness_bags(
    n_bags: int = 200,
    n_instances: int = 1000,
    n_features: int = 64,
    *,
    witness_rate: float = 0.01,
    shift: float = 5.0,
    n_clusters: int = 16,
    random_state: Any = 0,
) -> Bags:
    """Large bags whose few witnesses vanish in an average. Every second bag has some, marked in ``witness``.

    An instance is the centre of a cluster plus noise, both with unit variance in every feature, and each bag
    has its own shares of the clusters. A witness is also moved `shift` noise deviations in one direction.
    That direction depends on `random_state`, so split one set for training and testing.
    """
    check_counts(n_instances=n_instances, n_clusters=n_clusters)
    check_positive("shift", shift)
    check_positive("witness_rate", witness_rate)
    count = max(1, round(witness_rate * n_instances))
    random, witness = plan_witnesses(n_bags, n_instances, n_features, count, random_state)
    centres = random.standard_normal((n_clusters, n_features), np.float32)
    direction = random.standard_normal(n_features, np.float32)
    values = random.standard_normal((n_bags, n_instances, n_features), np.float32)
    for bag, shares in zip(values, random.dirichlet(np.ones(n_clusters), n_bags), strict=True):
        bag += centres[random.choice(n_clusters, n_instances, p=shares)]
    values[witness] += shift * direction / np.linalg.norm(direction)
    return labelled_bags(values, witness)
