"""The sizes that a generator is asked for."""

import numpy as np

from scalemil.base.parameters import check_count


def check_counts(**counts: int) -> None:
    for name, count in counts.items():
        check_count(name, count)


def bag_sizes(random: np.random.Generator, n_bags: int, mean: int) -> np.ndarray:
    """From half of `mean` to one and a half times."""
    return random.integers(mean - mean // 2, mean + mean // 2 + 1, n_bags)
