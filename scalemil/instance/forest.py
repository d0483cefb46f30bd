"""Boosted trees, grown by scikit-learn and kept as plain arrays that any later release can read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import ThreadpoolController

from scalemil.errors import ScalemilError
from scalemil.instance.pooling import Detector
from scalemil.kernels.trees import best_stumps, link_trees, sum_trees

_QUANTILE_ROWS = 16_384
_PROBES = 32
# A few small trees cannot use more features than this, and the library spends long on each.
_MOST_FEATURES = 256
_UNKNOWN_TREES = "MIGBT cannot read the trees of this scikit-learn. Upgrade scalemil, or use MILBoost."


@dataclass(frozen=True)
class Forest(Detector):
    """Scores the sum of the trees' outputs. The arrays are those of `sum_trees`, with one output."""

    roots: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    outputs: np.ndarray

    def scores(self, values: np.ndarray) -> np.ndarray:
        return sum_trees(
            values, self.roots, self.features, self.thresholds, self.children, self.outputs[None]
        )[0]

    @classmethod
    def from_booster(cls, booster: HistGradientBoostingClassifier, probes: np.ndarray) -> "Forest":
        """The same log-odds as a fitted two-class booster gives, which is checked on the rows `probes`."""
        # scikit-learn has no public view of these trees, so a change there must not pass unnoticed.
        try:
            trees = [predictor.nodes for (predictor,) in booster._predictors]
            sizes, nodes = [len(tree) for tree in trees], np.concatenate(trees)
            roots, children = link_trees(sizes, nodes["left"], nodes["right"], nodes["is_leaf"] > 0)
            features = nodes["feature_idx"].astype(np.uint32)
            forest = cls(roots, features, nodes["num_threshold"].copy(), children, nodes["value"].copy())
        except (AttributeError, ValueError) as error:
            raise ScalemilError(_UNKNOWN_TREES) from error
        baselines = booster.decision_function(probes) - forest.scores(probes.astype(np.float32))
        if np.ptp(baselines) > 1e-6:
            raise ScalemilError(_UNKNOWN_TREES)
        forest.outputs[: sizes[0]] += baselines[0]
        return forest

    @classmethod
    def mean_of(cls, forests: Sequence["Forest"]) -> "Forest":
        shifts = np.cumsum([0, *(len(forest.outputs) for forest in forests[:-1])]).tolist()
        pairs = list(zip(forests, shifts, strict=True))
        return cls(
            np.concatenate([forest.roots + shift for forest, shift in pairs]),
            np.concatenate([forest.features for forest in forests]),
            np.concatenate([forest.thresholds for forest in forests]),
            np.concatenate([forest.children + shift for forest, shift in pairs]),
            np.concatenate([forest.outputs for forest in forests]) / len(forests),
        )


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def quantile_edges(values: np.ndarray, count: int) -> np.ndarray:
    """For each feature `count` thresholds, closer together in the tails, where rare witnesses lie."""
    ordered = np.sort(values[:: -(-len(values) // _QUANTILE_ROWS)].T)
    shares = (1 - np.cos(np.linspace(0, np.pi, count + 2)[1:-1])) / 2
    places = (shares * (ordered.shape[1] - 1)).astype(np.intp)
    return np.ascontiguousarray((ordered[:, places] + ordered[:, places + 1]) / 2)


def _promising(bins: np.ndarray, n_bins: int, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The features that trees may split: if they are very many, those with the best stumps."""
    if bins.shape[1] <= _MOST_FEATURES:
        return np.arange(bins.shape[1])
    gains = best_stumps(bins, weights * (np.average(positive, weights=weights) - positive), n_bins, 1.0)[0]
    return np.sort(np.argsort(-gains, kind="stable")[:_MOST_FEATURES])


def grow_forest(
    bins: np.ndarray, edges: np.ndarray, positive: np.ndarray, weights: np.ndarray, **options: Any
) -> Forest:
    """Trees on the values that `bin_columns` turned into `bins`.

    Left to find weighted quantiles itself, the library spends far longer on those than on the trees.
    """
    columns = _promising(bins, edges.shape[1] + 1, positive, weights)
    bins = bins.take(columns, axis=1)
    booster = HistGradientBoostingClassifier(early_stopping=False, **options)
    with _openmp().limit(limits=1):
        forest = Forest.from_booster(booster.fit(bins, positive, weights), bins[:_PROBES])
    features = columns[forest.features].astype(np.uint32)
    return replace(forest, features=features, thresholds=edges[features, forest.thresholds.astype(np.intp)])
