"""Base classes: input checks and the scikit-learn interface, written once."""

import uuid
from typing import Any, Self

import numpy as np
from dask.tokenize import normalize_token
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from scalemil.bags.collection import Bags, as_bags
from scalemil.bags.columns import as_labels
from scalemil.base.targets import Classes, Supervision, supervise
from scalemil.engine import budget
from scalemil.engine.threads import serial_blas
from scalemil.errors import InputError
from scalemil.io.models import Saveable

# Training data up to this size is read once and kept, because a fit makes many passes.
_RESIDENT_BYTES = 32 * 2**20


class Estimator(Saveable, BaseEstimator):
    """Anything of ours that has `fit`."""


@normalize_token.register(Estimator)
def _token(estimator: Estimator) -> Any:
    # dask-ml's token for estimators misses most fitted state, so two models would share cached results.
    if any(name.endswith("_") for name in vars(estimator)):
        return uuid.uuid4().hex
    return type(estimator).__name__, normalize_token(estimator.get_params(deep=False))


class BagEstimator(Estimator):
    """An estimator whose input is `Bags` or a list of arrays."""

    def _training_bags(self, data: Any) -> Bags:
        bags = as_bags(data)
        self.n_features_in_ = bags.n_features
        self.feature_names_ = None if bags.feature_names is None else list(bags.feature_names)
        small = bags.source.in_memory and bags.nbytes <= _RESIDENT_BYTES and budget.fits(bags.nbytes)
        return bags.load() if small else bags

    def _query_bags(self, data: Any) -> Bags:
        check_is_fitted(self)
        bags = as_bags(data)
        if bags.n_features != self.n_features_in_:
            raise InputError(
                f"{type(self).__name__} was fitted on {self.n_features_in_} features, but "
                f"{bags.source.name} has {bags.n_features}. Give it the features that it was trained on."
            )
        trained, given = self.feature_names_, bags.feature_names
        if trained and given and list(given) != trained and set(given) & set(trained):
            at = next(i for i, name in enumerate(given) if name != trained[i])
            raise InputError(
                f"Feature {at} of {bags.source.name} is {given[at]!r}, but it was {trained[at]!r} in training. "
                "Give the same columns in the same order."
            )
        return bags

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags


class Predictor(ClassifierMixin):
    """Predictions from scores. A subclass sets `task_` and writes `_scores`.

    The label, the decision function and the probabilities all come from the same scores, so they agree.
    """

    task_: Classes

    def _scores(self, data: Any) -> np.ndarray:
        """A (n, task_.n_outputs) matrix, positive where an output holds."""
        raise NotImplementedError

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        """A column for each class. By default the scores are taken as log-odds."""
        return self.task_.probabilities(scores)

    @property
    def classes_(self) -> np.ndarray:
        return self.task_.names

    def decision_function(self, X: Any) -> np.ndarray:
        """For two classes one score a bag, positive for ``classes_[1]``; otherwise a score for each class."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """A label for each bag, of the type given in training."""
        scores = self._scores(X)
        return self.task_.decide(scores)

    def predict_proba(self, X: Any) -> np.ndarray:
        """For each bag, the probability of each of ``classes_``."""
        return self._probabilities(self._scores(X))

    def predict_with_proba(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """`predict` and `predict_proba`, in one pass over the data."""
        scores = self._scores(X)
        return self.task_.decide(scores), self._probabilities(scores)


def labels_for(bags: Bags, y: Any) -> np.ndarray:
    """The labels that were passed, or else those that the bags carry."""
    labels = bags.labels if y is None else as_labels(y, len(bags))
    if labels is None:
        raise InputError(
            f"There are no labels in {bags.source.name}. Pass y, or name them with --label or --labels."
        )
    return labels


class BagClassifier(Predictor, BagEstimator):
    """A subclass writes `_fit` and `_bag_scores`, and gets the rest of the interface."""

    class_weight: Any = None

    def _fit(self, bags: Bags, supervision: Supervision) -> None:
        raise NotImplementedError

    def _bag_scores(self, bags: Bags) -> np.ndarray:
        """As `Predictor._scores`, on checked bags."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from `Bags`, or from a list of (instances, features) arrays with labels `y`."""
        bags = self._training_bags(X)
        supervision = supervise(labels_for(bags, y), bags.name_of, sample_weight, self.class_weight)
        vars(self).pop("task_", None)
        with serial_blas():
            self._fit(bags, supervision)
        self.task_ = supervision.task
        return self

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy. `y` defaults to the bags' own labels."""
        return super().score(X, labels_for(as_bags(X), y), sample_weight)

    def _scores(self, data: Any) -> np.ndarray:
        return self._bag_scores(self._query_bags(data))

    def __sklearn_is_fitted__(self) -> bool:
        return "task_" in vars(self)
