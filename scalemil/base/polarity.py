"""Which of two classes holds the witnesses. It never follows from how the labels sort."""

from typing import Any

import numpy as np

from scalemil.bags.block import expand_ranges, offsets_of
from scalemil.bags.collection import Bags
from scalemil.base.scaling import Scaler, affordable_sample
from scalemil.base.targets import Supervision
from scalemil.engine.sampling import take_instances
from scalemil.errors import InputError

_CONVENTIONS = ({"0", "1"}, {"-1", "1"}, {"-1", "+1"}, {"false", "true"})
_SAMPLE_SIZE = 4096
_MOST_BAGS = 256
_NEIGHBOURS = 10


def class_number(task: Any, label: Any, parameter: str) -> int:
    """Where `label` stands among the classes. On the command line a label of any type arrives as text."""
    names = task.names.tolist() if task.kind != "regression" else []
    for candidates, wanted in ((names, label), ([str(name) for name in names], str(label))):
        if wanted in candidates:
            return candidates.index(wanted)
    raise InputError(f"{parameter} is {label!r}, but the labels are {names or 'numbers'}.")


def positive_class(bags: Bags, supervision: Supervision, pos_label: Any) -> int | None:
    """0 or 1 for two classes: `pos_label`, else 1 or True, else what the instances say. Otherwise None."""
    task: Any = supervision.task
    if task.kind != "classification" or task.n_outputs > 1:
        return None
    if pos_label is not None:
        return class_number(task, pos_label, "pos_label")
    spelled = [str(name).lower().removesuffix(".0") for name in task.names.tolist()]
    if set(spelled) in _CONVENTIONS:
        return int(spelled[1] in ("1", "+1", "true"))
    return _class_with_own_region(bags, supervision.targets)


def _class_with_own_region(bags: Bags, codes: np.ndarray) -> int:
    """Background occurs in both classes, and witnesses in one: their neighbours share their label."""
    random = np.random.default_rng(0)
    order = random.permutation(len(bags))
    size = affordable_sample(_SAMPLE_SIZE, bags.n_features)
    each = min(np.bincount(codes).min(), _MOST_BAGS // 2, max(16, size // (2 * int(np.median(bags.sizes)))))
    chosen = np.sort(np.concatenate([order[codes[order] == code][:each] for code in (0, 1)]))
    view, classes = bags[chosen], codes[chosen]
    counts = np.minimum(view.sizes, max(1, size // len(view)))
    owners = np.repeat(np.arange(len(view)), counts)
    evenly = expand_ranges(0 * counts, counts) * view.sizes[owners] // counts[owners]
    sample = take_instances(view, offsets_of(view.sizes)[owners] + evenly)
    points, mine = Scaler.fit(sample)(sample), classes[owners]
    lengths, k = np.einsum("ij,ij->i", points, points), min(_NEIGHBOURS, len(points) - 1)
    agreement = np.empty(len(points))
    for rows in np.array_split(np.arange(len(points)), -(-len(points) // 256)):
        distances = lengths - 2 * points[rows] @ points.T
        distances[owners[rows, None] == owners] = np.inf
        nearest = np.argpartition(distances, k - 1, axis=1)[:, :k]
        agreement[rows] = (mine[nearest] == mine[rows, None]).mean(axis=1)
    # Against chance, so that the class with larger bags gains nothing.
    chance = (np.bincount(mine) / len(mine))[mine]
    surprise = np.maximum(agreement - chance, 0) / (1 - chance)
    evidence = np.bincount(mine, surprise**4) / np.bincount(mine)
    return int(evidence.argmax() if evidence[0] != evidence[1] else codes[0])
