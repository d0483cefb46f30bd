"""95% confidence intervals from a bootstrap that draws whole groups."""

from collections.abc import Iterator

import numpy as np
from scipy.special import stdtrit

from scalemil.evaluation.metrics import Metric

_BATCH_VALUES = 2**26
_TOTAL_VALUES = 2**23
_LEAST_DRAWS, _MOST_DRAWS = 40, 400


def bootstrap_weights(groups: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Batches of columns that say how often each bag was drawn. The very first takes every bag once."""
    random = np.random.default_rng(seed)
    n_groups = int(groups.max()) + 1
    n_draws = 1 + int(np.clip(_TOTAL_VALUES // len(groups), _LEAST_DRAWS, _MOST_DRAWS))
    step = max(1, _BATCH_VALUES // len(groups))
    for start in range(0, n_draws, step):
        counts = np.ones((min(step, n_draws - start), n_groups), np.uint8)
        for draw in counts[1:] if start == 0 else counts:
            draw[:] = np.bincount(random.integers(n_groups, size=n_groups), minlength=n_groups)
        yield np.ascontiguousarray(counts.T).take(groups, axis=0)


def interval(values: np.ndarray, metric: Metric, n_units: int) -> list[float] | None:
    """The interval around ``values[0]``, from the draws that follow it. `n_units` is the number of groups."""
    value, draws = values[0], values[1:][np.isfinite(values[1:])]
    if n_units < 2 or len(draws) < 2 or np.isnan(value):
        return None
    variance, z = draws.var(ddof=1) * n_units / (n_units - 1), stdtrit(n_units - 1, 0.975)
    if (metric.least, metric.most) == (0, 1):
        # Wilson's interval at the sample size that has this variance. It stays wide at a perfect score.
        spread = value * (1 - value)
        n = spread / variance if min(spread, variance) > 1e-14 else n_units
        centre = (value + z**2 / (2 * n)) / (1 + z**2 / n)
        reach = z * np.sqrt(max(spread, 0) / n + z**2 / (4 * n**2)) / (1 + z**2 / n)
    else:
        centre, reach = value, z * np.sqrt(variance)
    bounds = [min(centre - reach, value), max(centre + reach, value)]
    return np.clip(bounds, metric.least, metric.most).tolist()
