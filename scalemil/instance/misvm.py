"""MI-SVM and mi-SVM (Andrews, Tsochantaridis and Hofmann, 2002)."""

from functools import partial
from typing import Any

import numpy as np

from scalemil.bags.block import Block
from scalemil.base.parameters import check_choice, check_count, check_positive
from scalemil.instance.hyperplane import (
    Hyperplane,
    fit_all,
    fit_block,
    penalty_for,
    placed,
    starting_directions,
)
from scalemil.instance.linear import LinearInstanceClassifier
from scalemil.instance.nystroem import KernelFeatures
from scalemil.instance.pooling import Detector, top_mean
from scalemil.instance.training import Training
from scalemil.linear.losses import squared_hinge

# top_k="auto" also tries this share of the median bag.
_WITNESS_SHARE = 0.01
_LARGER_C = 16


def bag_margin_loss(scores: np.ndarray, block: Block, top_k: int = 1) -> tuple[float, Any, np.ndarray]:
    """MI-SVM: one slack for a bag, set by its best instances."""
    pooled, rows, counts = top_mean(scores, block.offsets, top_k)
    loss, slopes, _ = squared_hinge(pooled, 2.0 * block.columns["positive"] - 1)
    weights = block.columns["weight"]
    return weights @ loss, rows, np.repeat(weights * slopes / counts, counts)


def instance_margin_loss(
    scores: np.ndarray, block: Block, top_k: int | None
) -> tuple[float, Any, np.ndarray]:
    """mi-SVM: a slack for each instance, under the best labels that its bag allows.

    With no `top_k`, every instance takes its bag's label.
    """
    sizes = block.sizes
    witness = np.repeat(block.columns["positive"], sizes)
    if top_k:
        chosen = scores > 0
        chosen[top_mean(scores, block.offsets, top_k)[1]] = True
        witness &= chosen
    loss, slopes, _ = squared_hinge(scores, 2.0 * witness - 1)
    weights = np.repeat(block.columns["weight"] / sizes, sizes)
    return weights @ loss, slice(None), weights * slopes


class MISVM(LinearInstanceClassifier):
    """MI-SVM and mi-SVM: large margins for bags, or for instances whose labels are unknown.

    MI-SVM minimises ``r² |w|²/2 + C Σ max(0, 1 - y · max_j (w·x_j + b))²`` over bags, where r² is the mean
    squared length of an instance. mi-SVM has such a term for each instance, over its bag's size, and is
    free to label the instances of a positive bag so long as one is positive.

    Unlike the paper (Andrews et al., 2002) it squares the hinge, chooses witnesses anew at every step of
    L-BFGS, and also starts MI-SVM from a search for rare witnesses. Starts run on a sample of at most 64 MB.
    Larger data then takes up to about 25 passes, in flat memory. Prediction is one pass.

    Parameters
    ----------
    C : weight of the loss against the penalty. ``"auto"`` is 1 for a linear MI-SVM, and otherwise 16.
    variant : ``"MI"`` or ``"mi"``.
    kernel : ``"linear"`` or ``"rbf"``, which is exact up to `n_landmarks` instances and approximate beyond.
        ``"auto"`` is linear for MI-SVM and RBF for mi-SVM.
    gamma : of the RBF kernel, on scaled instances. Default: 1 / r².
    top_k : a bag scores the mean of this many best instances. ``"auto"`` is 1, or for MI-SVM 1% of the
        median bag if that fits better.
    scale : give each feature unit variance, and squash those with heavy tails. ``"standard"`` does only the
        first, and False neither.
    cv : folds for placing the threshold and calibrating. None uses training scores, as large data does.

    Examples
    --------
    >>> from scalemil import make_bags
    >>> bags = make_bags(600, n_features=8, noise=0)
    >>> MISVM().fit(bags[:500]).score(bags[500:]) > 0.8
    True
    """

    def __init__(
        self,
        C: float | str = "auto",
        *,
        variant: str = "MI",
        kernel: str = "auto",
        gamma: float | None = None,
        n_landmarks: int = 512,
        top_k: int | str = "auto",
        class_weight: Any = None,
        pos_label: Any = None,
        scale: bool | str = True,
        cv: int | None = 3,
        random_state: Any = 0,
    ) -> None:
        self.C = C
        self.variant = variant
        self.kernel = kernel
        self.gamma = gamma
        self.n_landmarks = n_landmarks
        self.top_k = top_k
        self.class_weight = class_weight
        self.pos_label = pos_label
        self.scale = scale
        self.cv = cv
        self.random_state = random_state

    def _check(self) -> None:
        check_positive("C", self.C, also=["auto"])
        check_choice("variant", self.variant, ["MI", "mi"])
        check_choice("kernel", self.kernel, ["linear", "rbf", "auto"])
        check_positive("gamma", self.gamma, also=[None])
        check_count("n_landmarks", self.n_landmarks)
        check_count("top_k", self.top_k, also=["auto"])

    @property
    def _is_linear(self) -> bool:
        return self.kernel == "linear" or (self.kernel == "auto" and self.variant == "MI")

    def _learn(self, training: Training) -> Detector:
        if self._is_linear:
            return self._learn_plane(training)
        sample = training.sample
        scores = Hyperplane(starting_directions(training)[1], 0.0).scores(sample.values)
        suspects = top_mean(scores, sample.offsets, 1)[1][sample.columns["positive"]]
        gamma = self.gamma or 1 / penalty_for(sample, 1)
        features = KernelFeatures.fit(sample, suspects, self.n_landmarks, gamma, training.seed)
        return features.expansion(self._learn_plane(training.mapped(features, len(features.landmarks))))

    def _learn_plane(self, training: Training) -> Hyperplane:
        sample = training.sample
        usual = 1 if self._is_linear and self.variant == "MI" else _LARGER_C
        penalty = penalty_for(sample, usual if self.C == "auto" else float(self.C))
        choices = [1 if self.top_k == "auto" else int(self.top_k)]
        if self.variant == "mi":
            inherited = partial(instance_margin_loss, top_k=None)
            start, _ = fit_block(sample, inherited, penalty, [np.zeros(training.width + 1)])
            loss = partial(instance_margin_loss, top_k=choices[0])
            point, _ = fit_block(sample, loss, penalty, [start])
            return Hyperplane.at(fit_all(training, loss, penalty, point), choices[0])

        share = round(_WITNESS_SHARE * np.median(training.bags.sizes))
        choices += [share] if self.top_k == "auto" and share > 1 else []
        thinning = sample.sizes[: len(training.sampled)].sum() / training.bags.sizes[training.sampled].sum()
        directions, ends = starting_directions(training), {}
        for top_k in choices:
            fewer = max(1, round(top_k * thinning))
            starts = [placed(direction, sample, fewer) for direction in directions]
            ends[top_k] = fit_block(sample, partial(bag_margin_loss, top_k=fewer), penalty, starts)
        top_k = min(choices[::-1], key=lambda choice: ends[choice][1])
        return Hyperplane.at(
            fit_all(training, partial(bag_margin_loss, top_k=top_k), penalty, ends[top_k][0]), top_k
        )
