"""Ruling out bags by lower bounds on the maximal Hausdorff distance."""

import numpy as np

from scalemil.kernels.jit import kernel
from scalemil.kernels.simd import LANES, least, load, minimum
from scalemil.kernels.squares import TILE_ROWS, borrowed, fill_squares, pack_columns, workspace

# A pair that this many instances cannot rule out is measured in full.
_MOST_ROUNDS = 12


@kernel
def survivors(
    queries: np.ndarray,
    query_offsets: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
    first_squares: np.ndarray,
    bars: np.ndarray,
    radii: np.ndarray,
) -> np.ndarray:
    """For each query, a row of the bags that may lie within its bar plus their radius, padded with -1.

    Any instance's distance to a bag is a lower bound. `first_squares` (bags, queries) has the squares for
    each query's first instance; later ones are tried in turn, on the pairs that are left.
    """
    queries, points, n_queries, d = borrowed(queries), borrowed(points), len(bars), queries.shape[1]
    panels, squares = workspace(np.diff(offsets).max(), d)
    tile, alive = np.empty((TILE_ROWS, d), np.float32), np.empty(n_queries, np.int64)
    limits, counts = np.empty(n_queries, np.float32), np.zeros(n_queries, np.int64)
    out = np.empty((n_queries, len(radii)), np.int64)
    for bag in range(len(radii)):
        n_alive = 0
        for query in range(n_queries):
            limits[query] = np.float32(1.00001) * max(bars[query] + radii[bag], np.float32(0)) ** 2
            alive[n_alive] = query
            n_alive += first_squares[bag, query] <= limits[query]
        width = pack_columns(points[offsets[bag] : offsets[bag + 1]], panels) if n_alive else 0
        for turn in range(1, _MOST_ROUNDS):
            n_tried, n_alive = n_alive, 0
            for first in range(0, n_tried, TILE_ROWS):
                n_rows = min(TILE_ROWS, n_tried - first)
                for row in range(n_rows):
                    query = alive[first + row]
                    source = min(query_offsets[query] + turn, query_offsets[query + 1] - 1)
                    for j in range(np.uint64(d)):
                        tile[np.uint64(row), j] = queries[np.uint64(source), j]
                fill_squares(tile, 0, n_rows, panels, width, squares)
                for row in range(n_rows):
                    lowest = load(squares, row * width)
                    for at in range(row * width + LANES, (row + 1) * width, LANES):
                        lowest = minimum(load(squares, at), lowest)
                    alive[n_alive] = query = alive[first + row]
                    n_alive += least(lowest) <= limits[query]
        for query in alive[:n_alive]:
            out[query, counts[query]] = bag
            counts[query] += 1
    widest = counts.max()
    for query in range(n_queries):
        out[query, counts[query] : widest] = -1
    return out[:, :widest].copy()
