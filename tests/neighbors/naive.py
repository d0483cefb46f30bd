"""Slow, obvious twins of the distance kernels."""

import numpy as np
from scipy.spatial.distance import cdist

METRICS = ("min", "max", "kth", "average", "chamfer")


def distance(x, z, metric, rank=2):
    between = cdist(x, z)
    there, back = np.sort(between.min(axis=1)), np.sort(between.min(axis=0))
    return {
        "min": there[0],
        "max": max(there[-1], back[-1]),
        "kth": max(there[:rank][-1], back[:rank][-1]),
        "average": np.concatenate([there, back]).mean(),
        "chamfer": there.mean() + back.mean(),
    }[metric]


def distances(a, b, metric, rank=2):
    return np.array([[distance(x, z, metric, rank) for z in b] for x in a])


def ragged(sizes, d=5, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=(size, d)) for size in sizes]
