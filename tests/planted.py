"""Small bags with a known truth."""

import numpy as np


def planted(n_bags=80, n_classes=2, size=8, d=6, seed=0, labels=None):
    """Class 0 is background. Any other bag starts with two witnesses, shifted along its class's own axis."""
    random = np.random.default_rng(seed)
    labels = np.arange(n_bags) % n_classes if labels is None else np.asarray(labels)
    bags = []
    for label in labels:
        bag = random.normal(size=(random.integers(size // 2 + 1, size + size // 2), d))
        if label:
            bag[:2] = 0.5 * bag[:2] + 5 * np.eye(d)[label - 1]
        bags.append(bag.astype(np.float32))
    return bags, labels
