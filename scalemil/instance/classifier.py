"""The driver of the instance-space family: a detector for each concept, pooled over a bag and calibrated."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from scalemil.bags.block import Block
from scalemil.bags.collection import Bags, as_bags
from scalemil.base.parameters import check_choice, check_count, seed_from
from scalemil.base.predictor import BagClassifier
from scalemil.base.scaling import Scaler, affordable_sample
from scalemil.base.scouting import separation
from scalemil.base.squashing import SquashingScaler
from scalemil.base.targets import Supervision
from scalemil.engine.blocks import Blocks
from scalemil.engine.planning import plan_blocks
from scalemil.engine.sampling import sample_instances
from scalemil.errors import InputError
from scalemil.instance.calibration import cross_fitted, fit_sigmoid
from scalemil.instance.hyperplane import Hyperplane
from scalemil.instance.known import KnownInstances, read_known
from scalemil.instance.pooling import Detector, bag_scores
from scalemil.instance.training import Training, transformed

# With this many bags in the smaller class, and several for each feature, training scores are honest enough.
_PLENTY_OF_BAGS = 1000
_BAGS_A_FEATURE = 4
# Bags that suffice to tell which class is background.
_JUDGED_BAGS = 100_000
_SCALING_ROWS = 16_384


def _pooled(block: Block, model: "InstanceClassifier") -> np.ndarray:
    block = transformed(block, [model.scaler_])
    return model._outputs(np.column_stack([bag_scores(block, detector) for detector in model.detectors_]))


class InstanceClassifier(BagClassifier):
    """A subclass writes `_check` and `_learn`, which finds one concept. The rest is done here.

    Of two classes, ``positive_`` has the concept. Otherwise each class or label has its own, except that one
    class may be ``background_``: it is predicted where no other is.
    """

    _tasks = ("classification", "multilabel")
    scale: bool | str = True
    cv: int | None = 3
    random_state: Any
    _known: KnownInstances | None = None

    def _check(self) -> None:
        """Raise `InputError` if a parameter is wrong."""

    def _learn(self, training: Training) -> Detector:
        raise NotImplementedError

    def _learn_and_score(self, training: Training) -> tuple[Detector, np.ndarray]:
        """The detector, and for each bag an estimate of what it would score had it been held out."""
        detector = self._learn(training)
        scores = training.gather(bag_scores, detector)
        plenty = max(_PLENTY_OF_BAGS, _BAGS_A_FEATURE * training.width)
        if self.cv and self.cv <= training.n_rarer < plenty:
            scores = cross_fitted(training, scores, self._learn, self.cv)
        return detector, scores

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, instance_labels: Any = None) -> Self:
        """Learn from `Bags`, or from a list of (instances, features) arrays with labels `y`.

        Item i of `instance_labels` is None, or has for each instance of bag i a 1 (a witness of the bag's
        class), 0 (a witness of none) or -1 (unknown).
        """
        check_choice("scale", self.scale, [True, "standard", False])
        check_count("cv", self.cv, least=2, also=[None])
        self._check()
        bags = as_bags(X)
        self._known = read_known(bags, instance_labels)
        try:
            return super().fit(bags, y, sample_weight)
        finally:
            del self._known

    def _find_positive(self, bags: Bags, supervision: Supervision) -> None:
        task: Any = supervision.task
        known = self._known
        if known is None or not known.witness.any():
            return super()._find_positive(bags, supervision)
        if task.kind == "multilabel":
            raise InputError("With label sets, instance_labels cannot say which label a witness is for.")
        owners = known.owners[known.witness]
        if task.n_outputs == 1 and self.pos_label is None:
            self.positive_ = int(supervision.targets[owners].mean() > 0.5)
        else:
            super()._find_positive(bags, supervision)
        if self.positive_ is not None and (stray := supervision.targets[owners] != self.positive_).any():
            raise InputError(
                f"instance_labels marks a witness in bag {bags.name_of(int(owners[stray][0]))}, but only "
                f"bags labelled {task.names.tolist()[self.positive_]!r} can hold one. Correct either label."
            )

    def _fit(self, bags: Bags, supervision: Supervision) -> None:
        seed = seed_from(self.random_state)
        weights = np.ones(len(bags)) if supervision.weights is None else supervision.weights
        used = slice(None) if weights.all() else weights > 0
        sample = sample_instances(bags[used], affordable_sample(_SCALING_ROWS, 4 * bags.n_features), seed)
        self.scaler_ = (
            SquashingScaler.for_tails(sample) if self.scale is True else Scaler.fit(sample, bool(self.scale))
        )
        targets, single = supervision.targets, supervision.task.kind == "classification"
        concepts = range(supervision.task.n_outputs) if self.positive_ is None else [self.positive_]
        self.detectors_: list[Any] = []
        sigmoids, held_out = [], []
        judged = np.random.default_rng(seed).permutation(np.count_nonzero(weights))[:_JUDGED_BAGS]
        for concept in concepts:
            positive = targets == concept if single else targets[:, concept]
            known = self._known.as_bags(positive, weights) if self._known else None
            training = Training(
                bags[used], positive[used], weights[used], (self.scaler_,), bags.n_features, seed, known
            )
            if training.n_rarer:
                detector, scores = self._learn_and_score(training)
                sigmoids.append(fit_sigmoid(scores, training))
            else:
                detector, scores = Hyperplane(np.zeros(bags.n_features), 0.0), np.zeros(len(training.bags))
                sigmoids.append((1.0, np.log(len(scores) + 1) * (1 if training.positive[0] else -1)))
            self.detectors_.append(detector)
            held_out.append(scores[judged])
        #: ``slopes_ × pooled scores + offsets_`` are the log-odds of each concept.
        self.slopes_, self.offsets_ = np.array(sigmoids).T
        #: Of three or more classes, the number of the one without witnesses, if there is one.
        self.background_ = None
        if single and self.positive_ is None:
            log_odds = self.slopes_ * np.column_stack(held_out) + self.offsets_
            self.background_ = _background(log_odds, targets[used][judged])

    def _outputs(self, scores: np.ndarray) -> np.ndarray:
        log_odds = self.slopes_ * scores + self.offsets_
        if self.background_ is not None:
            log_odds[:, self.background_] = _absence(log_odds, self.background_)
        return -log_odds if self.positive_ == 0 else log_odds

    def _instance_blocks(self, bags: Bags, columns: Mapping[str, np.ndarray]) -> Blocks[Block]:
        extra = max(detector.bytes_per_instance for detector in self.detectors_)
        per_instance = 8 * bags.n_features + 24 * len(self.detectors_) + extra
        return plan_blocks(bags, per_instance=per_instance, columns=columns)

    def _bag_scores(self, bags: Bags) -> np.ndarray:
        return self._instance_blocks(bags, {}).gather(_pooled, self, title="Predicting")

    def _instance_scores(self, block: Block) -> np.ndarray:
        values = self.scaler_(block.values)
        return self._outputs(np.column_stack([detector.scores(values) for detector in self.detectors_]))


def _absence(log_odds: np.ndarray, column: int) -> np.ndarray:
    return -np.delete(log_odds, column, axis=1).max(axis=1)


def _background(log_odds: np.ndarray, codes: np.ndarray) -> int | None:
    """The class, if any, that is known far better by the lack of others' witnesses than by its own."""
    gains = np.zeros(log_odds.shape[1])
    for code in np.unique(codes):
        both = np.column_stack([log_odds[:, code], _absence(log_odds, code)])
        own_errors, absence_errors = 1 - separation(both, codes == code)
        gains[code] = own_errors - 1.5 * absence_errors - 0.03
    return int(gains.argmax()) if gains.max() > 0 else None
