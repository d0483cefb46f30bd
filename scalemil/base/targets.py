"""Labels as learners see them, and scores as users see them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scalemil.bags.columns import is_missing
from scalemil.errors import InputError
from scalemil.io.models import Saveable


@dataclass(frozen=True)
class Classes(Saveable):
    """One label a bag, out of `names` (sorted).

    Learners fit one output for two classes, positive for the second, and otherwise one output a class.
    """

    names: np.ndarray

    @property
    def n_outputs(self) -> int:
        return 1 if len(self.names) == 2 else len(self.names)

    def outputs(self, codes: np.ndarray) -> np.ndarray:
        """The (n, n_outputs) matrix of ±1 that the outputs should match."""
        positive = np.arange(len(self.names))[-self.n_outputs :]
        return np.where(codes[:, None] == positive, 1.0, -1.0)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """Labels from (n, n_outputs) scores. A tie goes to the first class."""
        return self.names[(scores[:, 0] > 0).astype(np.intp) if self.n_outputs == 1 else scores.argmax(axis=1)]

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """A column for each class, from the log-odds of each output."""
        logits = np.column_stack([-logits, logits]) if self.n_outputs == 1 else logits
        log_shares = -np.logaddexp(0, -logits.astype(np.float64))
        shares = np.exp(log_shares - log_shares.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Supervision:
    """What a learner is to fit: for each bag a compact target, which ``task.outputs`` expands, and a weight."""

    task: Classes
    targets: np.ndarray
    weights: np.ndarray | None

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """For `plan_blocks`, so that each block carries its own targets and weights."""
        return {"target": self.targets} | ({} if self.weights is None else {"weight": self.weights})

    @property
    def total_weight(self) -> float:
        return float(len(self.targets) if self.weights is None else self.weights.sum())


def factorize(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct labels, and each bag's position among them."""
    if labels.dtype.kind != "O":
        names = np.unique(labels)
        return names, np.searchsorted(names, labels).astype(np.min_scalar_type(-len(names)))
    values = labels.tolist()
    try:
        distinct = sorted(set(values))
    except TypeError:
        kinds = " and ".join(sorted({type(value).__name__ for value in values}))
        raise InputError(f"The labels mix {kinds}. Give every bag one label, all of one type.") from None
    codes = map({name: code for code, name in enumerate(distinct)}.__getitem__, values)
    names = np.array(distinct, object if isinstance(distinct[0], str) else None)
    return names, np.fromiter(codes, np.min_scalar_type(-len(names)), len(values))


def supervise(
    labels: np.ndarray, name_of: Any = str, sample_weight: Any = None, class_weight: Any = None
) -> Supervision:
    """Check labels and weights. `name_of` gives a bag's name from its position."""
    if labels.ndim != 1:
        raise InputError(f"The labels have shape {labels.shape}. Give one label a bag.")
    if (missing := is_missing(labels)).any():
        raise InputError(f"Bag {name_of(int(missing.argmax()))} has no label. Label it or leave it out.")
    names, codes = factorize(labels)
    if len(names) < 2:
        raise InputError(f"Every bag has the label {names.tolist()[0]!r}. Training needs at least two classes.")
    if names.dtype.kind == "f" and len(names) > 2 and (names != np.round(names)).any():
        raise InputError("The labels are continuous numbers, and this is a classifier. Give it classes.")
    weights = check_weights(sample_weight, len(labels))
    totals = np.bincount(codes, weights)
    if np.count_nonzero(totals) < 2:
        raise InputError("sample_weight leaves fewer than two classes with any weight.")
    if class_weight is not None:
        weights = _class_weights(class_weight, names, totals)[codes] * (1 if weights is None else weights)
    return Supervision(Classes(names), codes, weights)


def check_weights(sample_weight: Any, n_bags: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape != (n_bags,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(f"sample_weight must be {n_bags} finite numbers, one a bag, and none below zero.")
    return weights


def _class_weights(class_weight: Any, names: np.ndarray, totals: np.ndarray) -> np.ndarray:
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / (np.count_nonzero(totals) * np.where(totals > 0, totals, np.inf))
    known = names.tolist()
    if not isinstance(class_weight, dict):
        raise InputError(f"class_weight must be None, 'balanced' or a dict by label, not {class_weight!r}.")
    # A fold may lack a class, so a stray key is a mistake only if some class goes without.
    if set(class_weight) - set(known) and set(known) - set(class_weight):
        raise InputError(f"class_weight names {list(class_weight)}, but the labels are {known}.")
    weights = np.array([class_weight.get(name, 1) for name in known], np.float64)
    if not (np.isfinite(weights) & (weights >= 0)).all() or not (weights * totals).any():
        raise InputError(f"class_weight must hold finite weights, none below zero, not {class_weight!r}.")
    return weights
