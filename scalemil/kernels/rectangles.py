"""Growing and shrinking axis-parallel rectangles around the instances of positive bags."""

import numpy as np

from scalemil.kernels.jit import kernel

_BACKFITS = 4


@kernel
def _stretch(point: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> float:
    """How much the sum of the sides must grow to take in `point`."""
    total = np.float32(0)
    for j in range(point.size):
        total += max(max(lower[j] - point[j], point[j] - upper[j]), np.float32(0))
    return float(total)


@kernel
def _cheapest(
    values: np.ndarray, start: int, stop: int, lower: np.ndarray, upper: np.ndarray
) -> tuple[int, float]:
    best, least = start, np.inf
    for row in range(start, stop):
        cost = _stretch(values[row], lower, upper)
        if cost < least:
            best, least = row, cost
    return best, least


@kernel
def _take_in(point: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
    for j in range(point.size):
        lower[j], upper[j] = min(lower[j], point[j]), max(upper[j], point[j])


@kernel
def grow(values: np.ndarray, offsets: np.ndarray, seed_row: int, count: int) -> np.ndarray:
    """Rows of `count` different bags with a small bounding box: chosen greedily, then each reconsidered."""
    lower, upper = values[seed_row].copy(), values[seed_row].copy()
    rows, bags = np.empty(count, np.int64), np.empty(count, np.int64)
    covered = np.zeros(offsets.size - 1, np.bool_)
    for step in range(count):
        least = np.inf
        for bag in range(covered.size):
            if not covered[bag]:
                row, cost = _cheapest(values, offsets[bag], offsets[bag + 1], lower, upper)
                if cost < least:
                    least, rows[step], bags[step] = cost, row, bag
        covered[bags[step]] = True
        _take_in(values[rows[step]], lower, upper)
    for _ in range(_BACKFITS * (count > 1)):
        changed = False
        for step in range(count):
            lower[:], upper[:] = np.inf, -np.inf
            for other in range(count):
                if other != step:
                    _take_in(values[rows[other]], lower, upper)
            row, _ = _cheapest(values, offsets[bags[step]], offsets[bags[step] + 1], lower, upper)
            changed, rows[step] = changed or row != rows[step], row
        if not changed:
            break
    return rows


@kernel
def shrink(orders: np.ndarray, owners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Which rows stay when sides move in, past the cheapest negative each time, and no bag loses every row.

    A row of `orders` lists all rows from one side inwards. `owners` gives each row's positive bag, or -1.
    """
    inside, left = np.ones(owners.size, np.bool_), sizes.copy()
    heads = np.zeros(len(orders), np.int64)
    while True:
        least, best_side, best_end = owners.size, -1, 0
        for side in range(len(orders)):
            order = orders[side]
            while heads[side] < order.size and not inside[order[heads[side]]]:
                heads[side] += 1
            cost, end, allowed = 0, heads[side], True
            while end < order.size and allowed and cost < least:
                if inside[order[end]]:
                    owner = owners[order[end]]
                    if owner < 0:
                        least, best_side, best_end = cost, side, end
                        break
                    left[owner] -= 1
                    cost, allowed = cost + 1, left[owner] > 0
                end += 1
            for row in order[heads[side] : end]:
                if inside[row]:
                    left[owners[row]] += 1
        if best_side < 0:
            return inside
        for row in orders[best_side, heads[best_side] : best_end + 1]:
            if inside[row] and owners[row] >= 0:
                left[owners[row]] -= 1
            inside[row] = False
