"""Bags whose label follows from how many instances they hold of each of several concepts."""

from typing import Any

import numpy as np

from scalemil.bags.block import offsets_of, order_in_bags, places_in_bags
from scalemil.bags.collection import Bags
from scalemil.bags.source import PackedSource
from scalemil.base.parameters import check_choice, check_count, check_positive, seed_from
from scalemil.datasets.shapes import bag_sizes, check_counts
from scalemil.engine import budget
from scalemil.errors import InputError

_BACKGROUND_CLUSTERS = 8
# How far beyond a concept's bounds the counts of generated bags may go.
_BEYOND = 3
_TRIES = 1000


def _plant(
    random: np.random.Generator, n_bags: int, n_instances: int, n_features: int, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Labels, sizes, and each instance's concept or -1. Positive bags keep every concept within `bounds`.

    A negative bag breaks one bound, and its size says nothing of its label.
    """
    least, most = bounds.T
    highest = np.where(np.isfinite(most), most, least + _BEYOND).astype(np.int64)
    least = least.astype(np.int64)
    room = int(highest.sum()) + _BEYOND
    budget.require(n_bags * (room + 2 * n_instances) * (16 * n_features + 48), "Generating", "lower n_bags")
    labels = random.integers(2, size=n_bags)
    counts = random.integers(least, highest + 1, (n_bags, len(bounds)))
    broken = random.integers(len(bounds), size=n_bags)
    above = np.isfinite(most[broken]) & ((least[broken] == 0) | (random.random(n_bags) < 0.5))
    too_many = highest[broken] + random.integers(1, _BEYOND + 1, n_bags)
    wrong = np.where(above, too_many, random.integers(np.maximum(least[broken], 1)))
    counts[labels == 0, broken[labels == 0]] = wrong[labels == 0]
    sizes = np.maximum(room, bag_sizes(random, n_bags, n_instances))
    owners = np.repeat(np.arange(n_bags), sizes)
    places = places_in_bags(sizes)[order_in_bags(random.random(len(owners)), offsets_of(sizes))]
    concepts = (places[:, None] >= np.cumsum(counts, axis=1)[owners]).sum(axis=1)
    return labels, sizes, np.where(concepts < len(bounds), concepts, -1).astype(np.int16)


def _as_bags(values: np.ndarray, labels: np.ndarray, sizes: np.ndarray, concepts: np.ndarray) -> Bags:
    source = PackedSource(values.astype(np.float32), sizes, {"concept": concepts})
    source.name, source.labels = "the generated data", labels
    return Bags(source)


def make_concept_bags(
    n_bags: int = 1000,
    n_instances: int = 20,
    n_features: int = 16,
    *,
    kind: str = "count",
    n_concepts: int = 2,
    least: int = 2,
    most: int = 4,
    separation: float = 7.0,
    random_state: Any = 0,
) -> Bags:
    """Bags in memory under the generalised assumptions of Weidmann, Frank and Pfahringer (2003).

    Each concept is a Gaussian cluster, `separation` from the middle of a background of overlapping ones.
    The per-instance column ``concept`` numbers them, with -1 for background. Half of the bags are positive,
    and the others fail on one concept.

    Parameters
    ----------
    n_instances : the mean size of a bag, unless the counts need more room.
    kind : of every concept, a positive bag has one instance or more (``"presence"``), `least` or more
        (``"threshold"``), or from `least` to `most` (``"count"``).

    Examples
    --------
    >>> bag = make_concept_bags(n_concepts=1, least=2, most=2)[:1]
    >>> bool(bag.labels[0] == ((bag.instance_column("concept") == 0).sum() == 2))
    True
    """
    check_counts(
        n_bags=n_bags, n_instances=n_instances, n_features=n_features, n_concepts=n_concepts, least=least
    )
    check_choice("kind", kind, ["presence", "threshold", "count"])
    check_count("most", most, least=least if kind == "count" else 0)
    check_positive("separation", separation)
    random = np.random.default_rng(seed_from(random_state))
    directions = random.standard_normal((n_concepts, n_features))
    centres = separation * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    background = random.standard_normal((_BACKGROUND_CLUSTERS, n_features)) * 2 / n_features**0.5
    bounds = [1 if kind == "presence" else least, most if kind == "count" else np.inf]
    labels, sizes, concepts = _plant(random, n_bags, n_instances, n_features, np.array([bounds] * n_concepts))
    clusters = np.where(
        concepts < 0, n_concepts + random.integers(len(background), size=len(concepts)), concepts
    )
    values = np.vstack([centres, background])[clusters]
    values += random.standard_normal(values.shape, np.float32)
    return _as_bags(values, labels, sizes, concepts)


def make_attraction_bags(
    n_bags: int = 1000,
    n_instances: int = 20,
    n_features: int = 4,
    *,
    n_attraction: int = 2,
    n_repulsion: int = 1,
    radius: float = 0.2,
    random_state: Any = 0,
) -> Bags:
    """Bags in memory under the assumption of Scott, Zhang and Brown (2003).

    A positive bag has an instance within `radius` of every attraction point, and none that near a repulsion
    point. Other instances fill the rest of the unit cube evenly. The per-instance column ``concept`` numbers
    the attraction points and then the repulsion points, with -1 for background.

    Examples
    --------
    >>> bags = make_attraction_bags(100)
    >>> np.unique(bags[bags.labels == 1].instance_column("concept")).tolist()
    [-1, 0, 1]
    """
    check_counts(n_bags=n_bags, n_instances=n_instances, n_features=n_features, n_attraction=n_attraction)
    check_count("n_repulsion", n_repulsion, least=0)
    check_positive("radius", radius)
    random = np.random.default_rng(seed_from(random_state))
    points = _points_apart(random, n_attraction + n_repulsion, n_features, radius)
    bounds = np.array([[1, np.inf]] * n_attraction + [[0, 0]] * n_repulsion)
    labels, sizes, concepts = _plant(random, n_bags, n_instances, n_features, bounds)
    values = random.standard_normal((len(concepts), n_features))
    reach = radius * random.random(len(values)) ** (1 / n_features) / np.linalg.norm(values, axis=1)
    values = points[concepts] + values * reach[:, None]
    undecided = np.flatnonzero(concepts < 0)
    while len(undecided):
        values[undecided] = drawn = random.random((len(undecided), n_features))
        undecided = undecided[np.any([np.linalg.norm(drawn - at, axis=1) <= radius for at in points], axis=0)]
    return _as_bags(values, labels, sizes, concepts)


def _points_apart(random: np.random.Generator, count: int, n_features: int, radius: float) -> np.ndarray:
    """Centres of balls that lie inside the unit cube and do not touch."""
    points = np.empty((0, n_features))
    for point in random.uniform(radius, 1 - radius, (_TRIES, n_features)) if radius < 0.45 else ():
        if (np.linalg.norm(points - point, axis=1) > 2 * radius).all():
            points = np.vstack([points, point])
        if len(points) == count:
            return points
    raise InputError(f"{count} points with a radius of {radius} do not fit in the unit cube. Lower radius.")
