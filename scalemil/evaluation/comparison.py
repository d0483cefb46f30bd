"""Cross-validation of several models on the same folds."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from scalemil.bags.collection import as_bags
from scalemil.base.parameters import check_count
from scalemil.base.predictor import labels_for
from scalemil.base.registry import find
from scalemil.base.targets import factorize, supervise
from scalemil.engine.progress import progress_bar
from scalemil.errors import InputError


def evaluate(
    X: Any,
    models: Sequence[str] | Mapping[str, Any] = ("mifv",),
    y: Any = None,
    *,
    folds: int = 10,
    repeats: int = 1,
    random_state: int = 0,
) -> list[dict[str, Any]]:
    """Stratified cross-validation that keeps groups together. Everything is fitted inside the fold.

    `models` are ``--model`` names, or a dict from name to estimator. Returns a row of metrics for each.
    """
    check_count("folds", folds, least=2)
    check_count("repeats", repeats)
    bags = as_bags(X)
    supervision = supervise(labels_for(bags, y), bags.name_of)
    codes, n_classes = supervision.targets, len(supervision.task.names)
    if np.bincount(codes).min() < folds:
        raise InputError(
            f"The smallest class has {np.bincount(codes).min()} bags. Use at most that many folds."
        )
    groups = None if bags.groups is None else factorize(bags.groups)[1]
    splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
    named = models if isinstance(models, Mapping) else {name: find(name)() for name in models}
    results = []
    for name, model in named.items():
        start, metrics = time.perf_counter(), []
        with progress_bar(name, folds * repeats, "folds") as advance:
            for repeat in range(repeats):
                shares = np.zeros((len(bags), n_classes))
                splits = splitter(folds, shuffle=True, random_state=random_state + repeat)
                for train, test in splits.split(codes, codes, groups):
                    fitted = clone(model).fit(bags[train], codes[train])
                    shares[np.ix_(test, fitted.classes_)] = fitted.predict_proba(bags[test])
                    advance(1)
                predicted = shares.argmax(axis=1)
                auc = roc_auc_score(np.eye(n_classes)[codes], shares)
                metrics.append([np.mean(predicted == codes), balanced_accuracy_score(codes, predicted), auc])
        means = dict(
            zip(("accuracy", "balanced_accuracy", "roc_auc"), np.mean(metrics, axis=0).tolist(), strict=True)
        )
        results.append({"model": name, **means, "seconds": time.perf_counter() - start})
    return results
