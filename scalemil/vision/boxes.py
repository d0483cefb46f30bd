"""Boxes: x0, y0, x1, y1 in pixels, with x1 and y1 just outside."""

from typing import Any

import numpy as np


def box_iou(a: Any, b: Any) -> np.ndarray:
    """Intersection over union of each box of `a` with each of `b`.

    >>> box_iou([0, 0, 2, 2], [[1, 0, 3, 2], [0, 0, 2, 1]]).round(2).tolist()
    [[0.33, 0.5]]
    """
    a, b = np.reshape(a, (-1, 1, 4)).astype(float), np.reshape(b, (1, -1, 4)).astype(float)
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(axis=2)
    areas = (a[..., 2:] - a[..., :2]).prod(axis=2) + (b[..., 2:] - b[..., :2]).prod(axis=2)
    return shared / np.maximum(areas - shared, 1e-12)


def scaled_boxes(boxes: np.ndarray, before: Any, after: Any) -> np.ndarray:
    """Boxes in an image of size `before` as whole pixels, at least one, in an image of size `after`."""
    limit = np.array(after)
    corners = np.rint(boxes.reshape(-1, 2, 2) * (limit / before)).astype(np.int32)
    corners[:, 0] = np.minimum(np.maximum(corners[:, 0], 0), limit - 1)
    corners[:, 1] = np.minimum(np.maximum(corners[:, 1], corners[:, 0] + 1), limit)
    return corners.reshape(-1, 4)


def grid_boxes(xs: np.ndarray, ys: np.ndarray, width: float, height: float) -> np.ndarray:
    """Boxes of one size with their top left corners on a grid, row by row."""
    boxes = np.empty((len(ys), len(xs), 4))
    boxes[..., 0], boxes[..., 1] = xs, ys[:, None]
    boxes[..., 2], boxes[..., 3] = xs + width, ys[:, None] + height
    return boxes.reshape(-1, 4)
