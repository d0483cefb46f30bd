"""Each function fits on bags, their labels and K, and returns a function that predicts bags."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from benchmarks.survey.peers import pairs
from benchmarks.survey.shapes import Packed

Predict = Callable[[Packed], np.ndarray]
Fit = Callable[[Packed, np.ndarray, Any], Predict]
# At LIBLINEAR's own tolerances, which are looser than scikit-learn's.
liblinear = partial(LinearSVC, dual=True, tol=0.1, random_state=0)
primal = partial(LinearSVC, dual=False, tol=0.01)
sgd = partial(SGDClassifier, average=True, max_iter=3, tol=None, random_state=0, n_jobs=-1)


def scaled(**options: Any) -> Callable[[], Any]:
    return lambda: make_pipeline(StandardScaler(), primal(**options))


def pipeline(encoder: Fit, learner: Callable[[], Any]) -> Fit:
    def fit(train: Packed, labels: np.ndarray, k: int) -> Predict:
        encode = encoder(train, labels, k)
        fitted = learner().fit(encode(train), labels)
        return lambda bags: fitted.predict(encode(bags))

    return fit


def citation_knn(train: Packed, labels: np.ndarray, k: int | None) -> Predict:
    """With the paper's two references and four citers, unless K gives the references."""
    radii = np.partition(pairs.minimal_hausdorff(train), 4)[:, 4]
    classes, votes = np.unique(labels), labels[:, None] == np.unique(labels)

    def predict(bags: Packed) -> np.ndarray:
        distances, last = pairs.minimal_hausdorff(bags, train), min(k or 2, len(labels)) - 1
        voters = (distances <= np.partition(distances, last)[:, [last]]) | (distances < radii)
        return classes[(voters.astype(np.float32) @ votes).argmax(axis=1)]

    return predict


def _set_svm(weigh: Callable[[np.ndarray], np.ndarray], train: Packed, labels: np.ndarray, _: Any) -> Predict:
    def weights(bags: Packed) -> np.ndarray:
        return np.concatenate([each / each.sum() for each in map(weigh, bags.arrays())], dtype=np.float32)

    gamma, known = 1 / train.values.shape[1], weights(train)
    gram = pairs.set_sums(train, None, gamma, [known, known])
    svm = SVC(kernel="precomputed", C=10 / gram.diagonal().mean()).fit(gram, labels)
    return lambda bags: svm.predict(pairs.set_sums(bags, train, gamma, [weights(bags), known]))


def _inverse_links(bag: np.ndarray) -> np.ndarray:
    between = pairs.squared(bag, bag)
    return 1 / np.maximum((between < between.mean()).sum(axis=1), 1)


set_svm = partial(_set_svm, lambda bag: np.ones(len(bag)))
graph_svm = partial(_set_svm, _inverse_links)


def _witnesses(scores: np.ndarray, bags: Packed) -> np.ndarray:
    best = np.flatnonzero(scores == np.repeat(np.maximum.reduceat(scores, bags.offsets[:-1]), bags.sizes))
    return best[np.searchsorted(best, bags.offsets[:-1])]


def _detector(positives: np.ndarray, negatives: np.ndarray) -> LinearSVC:
    labels = np.repeat([1, 0], [len(positives), len(negatives)])
    return primal(class_weight="balanced").fit(np.concatenate([positives, negatives]), labels)


def _alternate(n_folds: int, n_rounds: int, train: Packed, positive: np.ndarray) -> LinearSVC:
    """From the bags' means, fit and choose each bag's best instance in turn, until the choice stands."""
    chosen = np.add.reduceat(train.values, train.offsets[:-1]) / train.sizes[:, None].astype(np.float32)
    folds, negatives = np.cumsum(positive) % n_folds, chosen[~positive]
    for _ in range(n_rounds):
        svm, before = _detector(chosen[positive], negatives), chosen
        chosen = train.values[_witnesses(train.values @ svm.coef_[0].astype(np.float32), train)]
        for fold in range(n_folds if n_folds > 1 else 0):
            held = positive & (folds == fold)
            others = positive & ~held if (positive & ~held).any() else positive
            weights = _detector(before[others], negatives).coef_[0].astype(np.float32)
            chosen[held] = train.values[_witnesses(train.values @ weights, train)[held]]
        negatives = np.concatenate([negatives, chosen[~positive]])
        if np.array_equal(chosen[positive], before[positive]):
            break
    return _detector(chosen[positive], chosen[~positive])


def _witness_svm(n_folds: int, n_rounds: int, train: Packed, labels: np.ndarray, _: Any) -> Predict:
    classes = np.unique(labels)
    sought = classes[1:] if len(classes) == 2 else classes
    svms = [_alternate(n_folds, n_rounds, train, labels == each) for each in sought]
    weights = np.concatenate([svm.coef_ for svm in svms], dtype=np.float32)
    intercepts = np.array([svm.intercept_ for svm in svms])

    def predict(bags: Packed) -> np.ndarray:
        scores = np.maximum.reduceat(weights @ bags.values.T, bags.offsets[:-1], axis=1) + intercepts
        return classes[(scores[0] > 0).astype(int) if len(svms) == 1 else scores.argmax(axis=0)]

    return predict


mi_svm = partial(_witness_svm, 1, 20)
multi_fold = partial(_witness_svm, 5, 5)


def bamic(train: Packed, _: Any, k: int) -> Predict:
    medoids = pairs.k_medoids(train, k)
    return lambda bags: pairs.average_hausdorff(medoids, bags).argmin(axis=0)
