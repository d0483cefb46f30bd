"""Instances of any number type, read as tiles of centred and scaled float32.

Kernels take instances as bytes and a type code, so each is compiled once and not once per type.
"""

import numpy as np

from scalemil.kernels.jit import kernel
from scalemil.kernels.simd import half_to_float, padded

ROW_GROUP = 8
# Scaled values are clipped here, so that sums of their squares stay finite in float32.
_LARGEST = 1e12
_TILE_VALUES = 8192


def as_bytes(values: np.ndarray) -> tuple[np.ndarray, int]:
    """The bytes of `values` as floats that hold them exactly, and the size of one such float."""
    exact = values.dtype if values.dtype.kind == "f" else np.promote_types(values.dtype, np.float32)
    floats = np.ascontiguousarray(values, f"=f{min(exact.itemsize, 8)}")
    raw = floats.reshape(-1).view(np.uint8)
    raw.flags.writeable = False
    return raw, floats.itemsize


@kernel
def tile_rows(n_features: int) -> int:
    """How many instances keep a tile in the first-level cache."""
    return ROW_GROUP * min(8, max(2, _TILE_VALUES // (ROW_GROUP * padded(n_features))))


@kernel
def fill_tile(
    raw: np.ndarray,
    itemsize: int,
    first: int,
    n_rows: int,
    affine: np.ndarray,
    narrow_affine: np.ndarray,
    tile: np.ndarray,
    stride: int,
) -> None:
    """Write ``(x - affine[0]) * affine[1]`` for `n_rows` instances into rows of `stride` values."""
    # Unsigned indices spare the test for negative ones, which would keep these loops scalar.
    d = np.uint64(affine.shape[1])
    top = np.float32(_LARGEST)
    halves, singles = raw.view(np.uint16), raw[: raw.size // 4 * 4].view(np.float32)
    doubles = raw[: raw.size // 8 * 8].view(np.float64)
    for row in range(n_rows):
        source, target = np.uint64(first + row) * d, np.uint64(row * stride)
        if itemsize == 4:
            for j in range(d):
                z = (singles[source + j] - narrow_affine[0, j]) * narrow_affine[1, j]
                tile[target + j] = min(max(z, -top), top)
        elif itemsize == 2:
            for j in range(d):
                z = (half_to_float(halves[source + j]) - narrow_affine[0, j]) * narrow_affine[1, j]
                tile[target + j] = min(max(z, -top), top)
        else:
            for j in range(d):
                z = np.float32((doubles[source + j] - affine[0, j]) * affine[1, j])
                tile[target + j] = min(max(z, -top), top)


def standardize(values: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """``(values - affine[0]) * affine[1]`` as float32, centred before any precision is dropped."""
    out = np.empty(values.shape, np.float32)
    raw, itemsize = as_instances(values, affine)
    fill_tile(raw, itemsize, 0, len(values), affine, affine.astype(np.float32), out.ravel(), values.shape[1])
    return out


def as_instances(values: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, int]:
    """`as_bytes`, after the check on widths that the kernels do not make."""
    if affine.shape != (2, values.shape[1]):
        raise ValueError(f"instances have {values.shape[1]} features, not {affine.shape[-1]}")
    return as_bytes(values)


@kernel
def _largest_exponent(bits: np.ndarray, exponent_mask: np.ndarray) -> int:
    narrow = bits.dtype.type
    mask, top = exponent_mask[0], narrow(0)
    for i in range(bits.size):
        top = max(top, narrow(bits[i] & mask))
    return top


def all_finite(values: np.ndarray) -> bool:
    """Whether no value is NaN or infinite, in one read and with no temporary array."""
    if values.dtype.kind != "f":
        return True
    raw, itemsize = as_bytes(values)
    infinity = np.array([np.inf], f"f{itemsize}").view(f"u{itemsize}")
    return bool(_largest_exponent(raw.view(infinity.dtype), infinity) != infinity[0])
