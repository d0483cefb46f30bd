"""Bags of the handwritten digits that scikit-learn ships (E. Alpaydin and C. Kaynak, UCI)."""

from typing import Any

import numpy as np

from scalemil.bags.collection import Bags
from scalemil.bags.source import PackedSource
from scalemil.base.parameters import seed_from
from scalemil.datasets.shapes import bag_sizes, check_counts
from scalemil.errors import InputError


def make_digit_bags(
    n_bags: int = 2000, n_instances: int = 10, *, digit: int = 9, subset: str = "all", random_state: Any = 0
) -> Bags:
    """Bags of 8 × 8 images, labelled 1 if any shows `digit`. The column ``witness`` marks those images.

    Images recur across bags, so score a model on other images than it learned from: `subset` is
    ``"train"`` (two thirds of them), ``"test"`` (the rest) or ``"all"``.
    """
    from sklearn.datasets import load_digits

    check_counts(n_bags=n_bags, n_instances=n_instances)
    parts = {"all": slice(None), "train": slice(1200), "test": slice(1200, None)}
    if subset not in parts or digit not in range(10):
        raise InputError("subset must be 'all', 'train' or 'test', and digit one of 0 to 9.")
    images, shown = (array[parts[subset]] for array in load_digits(return_X_y=True))
    random = np.random.default_rng(seed_from(random_state))
    sizes = bag_sizes(random, n_bags, n_instances)
    labels = random.integers(2, size=n_bags)
    chosen = random.choice(np.flatnonzero(shown != digit), sizes.sum())
    starts = np.cumsum(sizes) - sizes
    for _ in range(2):
        places = (starts + random.integers(sizes))[labels == 1]
        chosen[places] = random.choice(np.flatnonzero(shown == digit), len(places))
    source = PackedSource(images[chosen].astype(np.uint8), sizes, {"witness": shown[chosen] == digit})
    source.labels = labels
    return Bags(source)
