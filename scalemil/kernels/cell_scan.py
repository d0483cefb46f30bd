"""Searching inverted lists of instances for the bags that hold the closest ones.

A list holds the residuals from one centre as int8, shortest first, in panels of `CODE_PANEL` instances:
``codes[panel, pair of features, instance, 2]``. Probes are grouped by list, so that six queries share each
load, and products are taken in 16-bit pairs, which doubles the speed of float32.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from scalemil.kernels.jit import kernel
from scalemil.kernels.probes import SHELLS
from scalemil.kernels.simd import LANES, aligned_zeros, first_lane, lanes_at_most, load, splat, store
from scalemil.kernels.squares import PANEL, borrowed

CODE_PANEL = 32
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


@intrinsic
def _add_products(_: Any, sums: Any, codes: Any, at: Any, pairs: Any, pair: Any) -> Any:
    """Add to each lane, as int32, the product of its two int8 codes with the two int16 of ``pairs[pair]``."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def vector(bits: int) -> Any:
            return ir.VectorType(ir.IntType(bits), 2 * LANES)

        def address(array: int) -> Any:
            data = context.make_array(signature.args[array])(context, builder, args[array]).data
            return builder.gep(data, [args[array + 1]], inbounds=True)

        small = builder.load(builder.bitcast(address(1), vector(8).as_pointer()), align=1)
        both = builder.insert_element(_INTEGERS(None), builder.load(address(3)), ir.IntType(32)(0))
        both = builder.bitcast(builder.shuffle_vector(both, both, _INTEGERS(None)), vector(16))
        products = builder.mul(builder.sext(small, vector(32)), builder.sext(both, vector(32)))
        even, odd = (
            builder.shuffle_vector(products, products, _INTEGERS(list(range(start, 2 * LANES, 2))))
            for start in (0, 1)
        )
        total = builder.add(builder.bitcast(args[0], _INTEGERS), builder.add(even, odd))
        return builder.bitcast(total, args[0].type)

    return sums(sums, codes, types.intp, pairs, types.intp), build


@intrinsic
def _as_floats(_: Any, sums: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(builder.bitcast(args[0], _INTEGERS), args[0].type)

    return sums(sums), build


@kernel
def _quantise(point: np.ndarray, centre: np.ndarray, top: int, out: np.ndarray) -> tuple[np.float32, ...]:
    """Write the residual as whole steps of at most `top`. Returns the step and the squared length."""
    length = np.float32(0)
    largest = np.int32(0)
    for j in range(np.uint64(point.size)):
        # The bits of positive floats sort as they do, and a maximum of integers vectorises.
        largest = max(largest, np.float32(abs(point[j] - centre[j])).view(np.int32))
    step = max(np.int32(largest).view(np.float32) / np.float32(top), np.float32(1e-30))
    per_step = np.float32(1) / step
    for j in range(np.uint64(point.size)):
        steps = np.rint((point[j] - centre[j]) * per_step)
        out[j] = np.int32(steps)
        length += steps * steps
    return step, length * step * step


@kernel
def write_codes(
    points: np.ndarray,
    centres: np.ndarray,
    cells: np.ndarray,
    slots: np.ndarray,
    lists: tuple[np.ndarray, ...],
) -> None:
    """Put each point's residual from its cell's centre at its slot of the codes, steps and lengths."""
    codes, steps, lengths = lists
    residual = np.zeros(2 * codes.shape[1], np.int16)
    for row, slot in enumerate(slots):
        steps[slot], lengths[slot] = _quantise(points[row], centres[cells[row]], 127, residual)
        for j in range(residual.size):
            codes[slot // CODE_PANEL, j // 2, slot % CODE_PANEL, j % 2] = residual[j]


@kernel
def _compact(values: np.ndarray, bags: np.ndarray, count: int, keep: int, seen: np.ndarray) -> int:
    """Move the least value of each of the `keep` best bags to the front, rising. Returns their number."""
    keys = np.empty(count, np.int64)
    for at in range(count):
        bits = np.int64(np.float32(values[at]).view(np.int32))
        keys[at] = (bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32 | bags[at]
    keys.sort()
    kept = 0
    for key in keys:
        bag, bits = key & 0xFFFFFFFF, key >> 32
        if kept < keep and not seen[bag]:
            values[kept] = np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF)).view(np.float32)
            bags[kept], seen[bag] = bag, True
            kept += 1
    for bag in bags[:kept]:
        seen[bag] = False
    return kept


@kernel
def _below(
    sums: Any, steps: Any, lengths: Any, factor: float, limit: float, tile: np.ndarray, at: int
) -> int:
    partial = lengths - _as_floats(sums) * steps * splat(factor)
    store(tile, at, partial)
    return lanes_at_most(partial, limit)


@kernel
def _scan_panel(
    codes: np.ndarray,
    steps: np.ndarray,
    lengths: np.ndarray,
    slot: int,
    pairs: np.ndarray,
    factors: np.ndarray,
    limits: np.ndarray,
    tile: np.ndarray,
    stop: int,
) -> int:
    """The first panel from `slot` that has a square under its row's limit, or `stop`.

    `tile` then holds its squares, less each row's own length.
    """
    half = codes.shape[1]
    while slot < stop:
        at = 2 * (slot // CODE_PANEL * CODE_PANEL * half + slot % CODE_PANEL)
        a0 = a1 = a2 = a3 = a4 = a5 = b0 = b1 = b2 = b3 = b4 = b5 = splat(0)
        for j in range(half):
            p, q = at + 2 * CODE_PANEL * j, at + 2 * CODE_PANEL * j + 2 * LANES
            r0, r1, r2, r3, r4, r5 = j, half + j, 2 * half + j, 3 * half + j, 4 * half + j, 5 * half + j
            a0, b0 = _add_products(a0, codes, p, pairs, r0), _add_products(b0, codes, q, pairs, r0)
            a1, b1 = _add_products(a1, codes, p, pairs, r1), _add_products(b1, codes, q, pairs, r1)
            a2, b2 = _add_products(a2, codes, p, pairs, r2), _add_products(b2, codes, q, pairs, r2)
            a3, b3 = _add_products(a3, codes, p, pairs, r3), _add_products(b3, codes, q, pairs, r3)
            a4, b4 = _add_products(a4, codes, p, pairs, r4), _add_products(b4, codes, q, pairs, r4)
            a5, b5 = _add_products(a5, codes, p, pairs, r5), _add_products(b5, codes, q, pairs, r5)
        found = 0
        for side, sums in ((0, (a0, a1, a2, a3, a4, a5)), (LANES, (b0, b1, b2, b3, b4, b5))):
            step, length = load(steps, slot + side), load(lengths, slot + side)
            for row in range(6):
                found |= _below(sums[row], step, length, factors[row], limits[row], tile, row * PANEL + side)
        if found:
            break
        slot += PANEL
    return slot


@kernel
def _offer(square: float, bag: int, query: int, pool: tuple[np.ndarray, ...]) -> None:
    """Add a bag to a query's pool. A full pool drops its worse half, which lowers the query's bar."""
    values, bags, counts, bars, seen = pool
    count, keep = counts[query] + 1, values.shape[1] // 2
    values[query, count - 1], bags[query, count - 1] = square, bag
    if count == 2 * keep:
        count = _compact(values[query], bags[query], count, keep, seen)
        if count == keep:
            bars[query] = values[query, keep - 1]
    counts[query] = count


@kernel
def _scan_lists(
    queries: tuple[np.ndarray, ...],
    probes: tuple[np.ndarray, np.ndarray],
    index: tuple[np.ndarray, ...],
    pool: tuple[np.ndarray, ...],
    scratch: tuple[np.ndarray, ...],
) -> None:
    points, query_bags, itself = borrowed(queries[0]), queries[1], queries[2]
    centres, starts, owners = borrowed(index[0]), index[1], index[2]
    codes, steps, lengths = borrowed(index[3]), borrowed(index[4]), borrowed(index[5])
    pool = borrowed(pool[0]), borrowed(pool[1]), borrowed(pool[2]), borrowed(pool[3]), borrowed(pool[4])
    residuals, tile, per_row = borrowed(scratch[0]), borrowed(scratch[1]), borrowed(scratch[2])
    (rows, row_starts), bars, factors, own, limits = probes, pool[3], per_row[0], per_row[1], per_row[2]
    pairs, top = residuals.reshape(-1).view(np.int32), min(2**15 - 1, 2**31 // (128 * points.shape[1]))
    stops = np.zeros(6, np.int64)
    for cell in range(len(centres)):
        left_out, last = 0, row_starts[(cell + 1) * SHELLS]
        for first in range(row_starts[cell * SHELLS], last, 6):
            n_rows, limits[:] = min(6, last - first), -np.inf
            for row in range(n_rows):
                while first + row >= row_starts[cell * SHELLS + left_out + 1]:
                    left_out += 1
                n_panels = (starts[cell + 1] - starts[cell]) // CODE_PANEL
                stops[row] = starts[cell + 1] - n_panels * left_out // SHELLS * CODE_PANEL
                step, own[row] = _quantise(points[rows[first + row]], centres[cell], top, residuals[row])
                factors[row], limits[row] = 2 * step, bars[query_bags[rows[first + row]]] - own[row]
            stop = stops[0]
            slot = _scan_panel(codes, steps, lengths, starts[cell], pairs, factors, limits, tile, stop)
            while slot < stop:
                for row in range(n_rows):
                    # A row keeps to its own depth, so that its result owes nothing to its companions.
                    limits[row] = limits[row] if slot < stops[row] else -np.inf
                    lanes = lanes_at_most(load(tile, row * PANEL), limits[row])
                    lanes |= lanes_at_most(load(tile, row * PANEL + LANES), limits[row]) << LANES
                    while lanes:
                        lane, query = first_lane(lanes), query_bags[rows[first + row]]
                        lanes &= lanes - 1
                        square, bag = tile[row * PANEL + lane] + own[row], owners[slot + lane]
                        if square < bars[query] and bag != itself[query]:
                            _offer(square, bag, query, pool)
                            limits[row] = bars[query] - own[row]
                slot = _scan_panel(codes, steps, lengths, slot + PANEL, pairs, factors, limits, tile, stop)


@kernel
def nearest_owners(
    queries: tuple[np.ndarray, ...],
    probes: tuple[np.ndarray, np.ndarray],
    index: tuple[np.ndarray, ...],
    n_bags: int,
    keep: int,
    bar: float,
) -> np.ndarray:
    """For each query bag, the `keep` bags with the least squares under `bar` that its probes meet, or -1.

    `queries` are the points, each point's bag, and the bag that each query must not find. `index` is the
    centres, starts, owners, codes, steps and lengths.
    """
    n_queries, half = len(queries[2]), index[3].shape[1]
    values, bags = np.empty((n_queries, 2 * keep), np.float32), np.empty((n_queries, 2 * keep), np.int64)
    counts, seen = np.zeros(n_queries, np.int64), np.zeros(n_bags, np.bool_)
    scratch = np.zeros((6, 2 * half), np.int16), aligned_zeros(6 * PANEL), np.zeros((3, 6), np.float32)
    _scan_lists(
        queries, probes, index, (values, bags, counts, np.full(n_queries, bar, np.float32), seen), scratch
    )
    for query in range(n_queries):
        bags[query, _compact(values[query], bags[query], counts[query], keep, seen) :] = -1
    return bags[:, :keep].copy()
