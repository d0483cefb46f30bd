"""The MI-GBT paper's digits: a faint digit somewhere in an image of noise, seen through sliding windows."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from scalemil.bags.collection import Bags
from scalemil.base.parameters import check_count, check_positive
from scalemil.datasets.needles import labelled_bags, plan_witnesses
from scalemil.errors import InputError

_WINDOW = np.array([40, 30])
_STEP = _WINDOW // 2
# A digit within its window, and the strokes of a seven-segment display that each one lights.
_GLYPH = np.s_[4:36, 5:25]
_DIGITS = ("abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg")


def _mask(digit: int, stroke: int) -> np.ndarray:
    strokes: dict[str, Any] = {
        "a": np.s_[:stroke],
        "b": np.s_[:16, -stroke:],
        "c": np.s_[16:, -stroke:],
        "d": np.s_[-stroke:],
        "e": np.s_[16:, :stroke],
        "f": np.s_[:16, :stroke],
        "g": np.s_[16 - stroke // 2 : 16 - stroke // 2 + stroke],
    }
    mask = np.zeros(_WINDOW, bool)
    for name in _DIGITS[digit]:
        mask[_GLYPH][strokes[name]] = True
    return mask


def _windows(image: np.ndarray) -> np.ndarray:
    return sliding_window_view(image, tuple(_WINDOW), axis=(-2, -1))[..., :: _STEP[0], :: _STEP[1], :, :]


def window_moments(image: np.ndarray) -> np.ndarray:
    """A row of 20 features a channel for each window of a (channels, height, width) image, row by row.

    They are the mean, the standard deviation, and the spatial and then the central moments of orders 0 to 2
    in y and in x.
    """
    windows = np.moveaxis(_windows(image), 0, 2).astype(np.float64, order="C").reshape(-1, *_WINDOW)
    ys, xs = (np.arange(float(length)) for length in _WINDOW)

    def moments(y: np.ndarray, x: np.ndarray) -> np.ndarray:
        by_row, by_column = (np.stack([np.ones_like(at), at, at * at], axis=-1) for at in (y, x))
        return (np.swapaxes(by_row, -1, -2) @ windows @ by_column).reshape(-1, 9)

    spatial = moments(ys, xs)
    central = moments(ys - spatial[:, 3:4] / spatial[:, :1], xs - spatial[:, 1:2] / spatial[:, :1])
    # Zero by definition; what is computed is rounding error.
    central[:, [1, 3]] = 0
    mean = spatial[:, 0] / _WINDOW.prod()
    spread = np.sqrt(np.einsum("ijk,ijk->i", windows, windows) / _WINDOW.prod() - mean**2)
    return np.column_stack([mean, spread, spatial, central]).reshape(-1, 20 * len(image))


def make_noisy_digit_bags(
    n_bags: int = 200,
    *,
    p: float = 0.3,
    stroke: int = 3,
    width: int = 400,
    height: int = 300,
    random_state: Any = 0,
) -> Bags:
    """Images of uniform RGB noise, as bags of 30 × 40 windows at half steps, with 60 moment features each.

    Every second image has a random digit at a random place, each pixel of which is set to zero with
    probability `p`. The column ``overlap`` is the share of the digit in each window, ``witness`` marks those
    that have half of it or else the most, and ``coords`` are the windows' corners as x and y.

    The paper does not give its masks as data, so digits are drawn as on a seven-segment display, with lines
    `stroke` pixels wide. An image of the paper's size has 350 whole windows, where the paper counts 361.
    """
    check_count("height", height, least=int(_WINDOW[0]))
    check_count("width", width, least=int(_WINDOW[1]))
    check_positive("p", p)
    check_count("stroke", stroke)
    if p > 1 or stroke > 8:
        raise InputError(f"p must be at most 1 and stroke at most 8, not {p!r} and {stroke!r}.")
    room = np.array([height, width]) - _WINDOW
    corners = np.indices(room // _STEP + 1).reshape(2, -1).T * _STEP
    random, witness = plan_witnesses(n_bags, len(corners), 60, 0, random_state)
    values, overlap = np.empty((*witness.shape, 60), np.float32), np.zeros(witness.shape, np.float32)
    for bag in range(n_bags):
        image = random.integers(256, size=(3, height, width), dtype=np.uint8)
        if bag % 2:
            (top, left), digit = random.integers(room + 1), np.zeros((height, width), bool)
            digit[top : top + _WINDOW[0], left : left + _WINDOW[1]] = _mask(int(random.integers(10)), stroke)
            image[:, digit] *= random.random(digit.sum()) >= p
            overlap[bag] = _windows(digit).sum(axis=(2, 3)).ravel() / digit.sum()
            witness[bag] = overlap[bag] >= min(0.5, overlap[bag].max())
        values[bag] = window_moments(image)
    return labelled_bags(
        values, witness, overlap=overlap.ravel(), coords=np.tile(corners[:, ::-1], (n_bags, 1))
    )
