"""Axis-parallel rectangles (Dietterich, Lathrop and Lozano-Pérez, 1997)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scalemil.bags.block import Block
from scalemil.base.parameters import check_choice, check_count, check_positive
from scalemil.base.scouting import separation, try_instances
from scalemil.instance.classifier import InstanceClassifier
from scalemil.instance.pooling import Detector, bag_scores
from scalemil.instance.training import Training, few_bags, select
from scalemil.kernels.rectangles import grow, shrink

# Growing and shrinking take quadratic time, so they see about this many instances of each class.
_SEARCHED_ROWS = 16_384
_FEWEST_BAGS, _MOST_BAGS = 32, 128
_MOST_ITERATIONS = 6
# One wrong label would stretch a box over everything, so if that separates badly a share of bags is tried.
_COVERAGES, _GOOD_AUC = (1, 0.8), 0.98


@dataclass(frozen=True)
class Rectangle(Detector):
    """Scores how deep an instance lies inside. Side i is ``signs[i] × x[features[i]] <= limits[i]``."""

    features: np.ndarray
    signs: np.ndarray
    limits: np.ndarray

    @classmethod
    def around(cls, points: np.ndarray, features: np.ndarray) -> "Rectangle":
        limits = np.append(-points.min(axis=0)[features], points.max(axis=0)[features])
        return cls(np.tile(features, 2), np.repeat(np.array([-1, 1], np.float32), len(features)), limits)

    def outside(self, values: np.ndarray) -> np.ndarray:
        """How far each instance lies beyond each side."""
        beyond = values.take(self.features, axis=1)
        beyond *= self.signs
        return np.subtract(beyond, self.limits, out=beyond)

    def scores(self, values: np.ndarray) -> np.ndarray:
        return -self.outside(values).max(axis=1).astype(np.float64)

    @property
    def bytes_per_instance(self) -> int:
        return 4 * len(self.features)

    def discriminating(self, negatives: np.ndarray, margin: float) -> "Rectangle":
        """A few sides, chosen greedily, that shut out the same negatives, and by `margin` where any can."""
        outside = self.outside(negatives)
        shuts_out = (outside >= np.minimum(margin, outside.max(axis=1, keepdims=True))) & (outside > 0)
        counts, left, chosen = shuts_out.sum(axis=0), np.ones(len(negatives), bool), []
        while counts.any():
            chosen.append(counts.argmax())
            gone = left & shuts_out[:, chosen[-1]]
            counts, left = counts - shuts_out[gone].sum(axis=0), left & ~gone
        return Rectangle(self.features[chosen], self.signs[chosen], self.limits[chosen]) if chosen else self


def _extremes(*parts: np.ndarray) -> np.ndarray:
    """The lowest and the highest corner; no rows if there are no points."""
    points = np.vstack(parts)
    return np.stack([points.min(axis=0), points.max(axis=0)]) if len(points) else points


def _positive_extremes(block: Block) -> np.ndarray:
    return _extremes(block.values[np.repeat(block.columns["positive"], block.sizes)])


class APR(InstanceClassifier):
    """A box that holds an instance of every positive bag and shuts out the instances of negative bags.

    ``"standard"`` is the smallest box around all instances of positive bags. ``"outside-in"`` shrinks that,
    past the negative that costs the fewest positives each time. ``"iterated"`` grows a small box from a seed
    instance, keeps the features that discriminate, and repeats with those.

    Unlike the paper (Dietterich et al., 1997), the last two keep only the sides that discriminate, and the
    box is widened by the margin that suits held-out bags, not by a density estimate. ``"iterated"`` leaves
    out a fifth of the positive bags if that separates the classes better.

    ``"standard"`` takes one pass. The others search up to 128 bags of each class, and on large data judge
    their boxes on a sample of 64 MB. One more pass sets the margin from all the bags.

    Parameters
    ----------
    margin : how far outside a side, in standard deviations, a negative is safely shut out.
    n_restarts : seed instances for ``"iterated"``.

    The other parameters are those of `MISVM`.

    Examples
    --------
    >>> from scalemil import make_square_bags
    >>> bags = make_square_bags(300)
    >>> APR().fit(bags[:200]).score(bags[200:]) > 0.9
    True
    """

    def __init__(
        self,
        variant: str = "iterated",
        *,
        margin: float = 1.25,
        n_restarts: int = 4,
        class_weight: Any = None,
        pos_label: Any = None,
        scale: bool | str = True,
        cv: int | None = 3,
        random_state: Any = 0,
    ) -> None:
        self.variant = variant
        self.margin = margin
        self.n_restarts = n_restarts
        self.class_weight = class_weight
        self.pos_label = pos_label
        self.scale = scale
        self.cv = cv
        self.random_state = random_state

    @property
    def bounds_(self) -> np.ndarray:
        """For each concept the lower and the upper corner, in the input's units. An open side is infinite."""
        corners = np.empty((len(self.detectors_), 2, self.n_features_in_))
        corners[:, 0], corners[:, 1] = -np.inf, np.inf
        for both, box, widening in zip(corners, self.detectors_, self.offsets_ / self.slopes_, strict=True):
            sides, scaled = ((box.signs > 0).astype(np.intp), box.features), np.zeros(both.shape)
            scaled[sides] = box.signs * (box.limits + widening)
            both[sides] = self.scaler_.restore(scaled)[sides]
        return corners

    def _check(self) -> None:
        check_choice("variant", self.variant, ["iterated", "outside-in", "standard"])
        check_positive("margin", self.margin)
        check_count("n_restarts", self.n_restarts)

    def _learn(self, training: Training) -> Rectangle:
        sample = training.sample
        varies = np.ptp(sample.values, axis=0) > 0
        features = np.flatnonzero(varies if varies.any() else ~varies)
        if self.variant == "standard":
            return Rectangle.around(training.reduce(_positive_extremes, combine=_extremes), features)
        search = self._inside_out if self.variant == "iterated" else self._outside_in
        box = search(sample, features, training.seed)
        return search(training.refocused(box), features, training.seed) if training.is_thinned else box

    def _outside_in(self, sample: Block, features: np.ndarray, seed: int) -> Rectangle:
        sample = _searched(sample, _SEARCHED_ROWS // 4, seed)
        positive = np.repeat(sample.columns["positive"], sample.sizes)
        negatives, positives = sample.values[~positive], sample.values[positive]
        box = Rectangle.around(positives, features)
        # Positives come first, so that a side which passes a negative also passes those that tie with it.
        values = np.vstack([positives, negatives[box.scores(negatives) >= 0]])
        owners = np.append(sample.owners[positive], np.full(len(values) - len(positives), -1))
        inside = shrink(
            np.argsort(np.ascontiguousarray(-box.outside(values).T), kind="stable"), owners, sample.sizes
        )
        return Rectangle.around(values[inside & (owners >= 0)], features).discriminating(
            negatives, self.margin
        )

    def _inside_out(self, sample: Block, features: np.ndarray, seed: int) -> Rectangle:
        searched = _searched(sample, _SEARCHED_ROWS, seed)
        positive = searched.columns["positive"]
        bags, negatives = select(searched, positive), select(searched, ~positive).values
        rows = try_instances(searched, positive, True, max(128, self.n_restarts), seed)[0][: self.n_restarts]
        seed_rows = np.cumsum(np.repeat(positive, searched.sizes))[rows] - 1
        boxes, merits = [], []
        for coverage in _COVERAGES:
            for seed_row in seed_rows:
                boxes.append(
                    self._iterate(bags, negatives, features, seed_row, int(np.ceil(coverage * len(bags))))
                )
                merits.append(separation(bag_scores(sample, boxes[-1]), sample.columns["positive"]))
            if max(merits) >= _GOOD_AUC:
                break
        return boxes[np.argmax(merits)]

    def _iterate(
        self, bags: Block, negatives: np.ndarray, features: np.ndarray, seed_row: int, count: int
    ) -> Rectangle:
        relevant = features
        for _ in range(_MOST_ITERATIONS):
            witnesses = bags.values[grow(bags.values.take(relevant, axis=1), bags.offsets, seed_row, count)]
            fewer = np.unique(
                Rectangle.around(witnesses, relevant).discriminating(negatives, self.margin).features
            )
            if len(fewer) == len(relevant):
                break
            relevant = fewer
        return Rectangle.around(witnesses, features).discriminating(negatives, self.margin)


def _searched(sample: Block, n_rows: int, seed: int) -> Block:
    return few_bags(sample, int(np.clip(n_rows / sample.sizes.mean(), _FEWEST_BAGS, _MOST_BAGS)), seed)
