"""Any scikit-learn classifier in place of the linear model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from scalemil.bags.collection import Bags
from scalemil.base.targets import Supervision
from scalemil.embedded.encoder import BagEncoder
from scalemil.engine.progress import progress_bar
from scalemil.errors import InputError
from scalemil.io.models import Saveable

# Codes up to this size go to `fit` at once, which runs a classifier to convergence where one
# `partial_fit` would not. It is also the size of a streamed batch. It does not follow the memory budget,
# because the budget must not change the model.
_BATCH_BYTES = 128 * 2**20
_EPOCHS = 3
_CERTAIN = 1e-12


@dataclass(frozen=True)
class ForeignLearner(Saveable):
    """A classifier fitted on class numbers, giving scores as a `LinearModel` does."""

    classifier: Any
    slope = 1.0

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Log-odds of its probabilities if it has any, else its own scores, else its votes."""
        classifier = self.classifier
        if hasattr(classifier, "predict_proba"):
            shares = classifier.predict_proba(values)
        elif hasattr(classifier, "decision_function"):
            return classifier.decision_function(values).reshape(len(values), -1).astype(np.float64)
        else:
            shares = classifier.predict(values)[:, None] == classifier.classes_
        shares = np.clip(shares.astype(np.float64), _CERTAIN, 1 - _CERTAIN)
        logits = np.log(shares) - np.log1p(-shares)
        return logits[:, 1:] if logits.shape[1] == 2 else logits


def fit_foreign(
    classifier: Any,
    encoder: BagEncoder,
    bags: Bags,
    members: Sequence[range],
    supervision: Supervision,
    seed: int,
) -> list[ForeignLearner]:
    """A clone of `classifier` for each range of columns."""
    if not (hasattr(classifier, "fit") and hasattr(classifier, "predict")) or isinstance(classifier, type):
        raise InputError(f"classifier must be a scikit-learn classifier or None, not {classifier!r}.")
    if supervision.weights is not None and not has_fit_parameter(classifier, "sample_weight"):
        raise InputError(
            f"{type(classifier).__name__} takes no weights. Leave out class_weight and sample_weight."
        )
    models = [clone(classifier) for _ in members]
    for model in models:
        unseeded = [
            key for key, value in model.get_params().items() if key.endswith("random_state") and value is None
        ]
        model.set_params(**dict.fromkeys(unseeded, seed))
    n_batches = -(-4 * len(bags) * encoder.n_features_out_ // _BATCH_BYTES)
    if n_batches > 1 and hasattr(classifier, "partial_fit"):
        return list(
            map(ForeignLearner, _stream(models, encoder, bags, members, supervision, seed, n_batches))
        )
    codes = encoder.matrix(bags, "use the built-in linear model or a classifier with partial_fit")
    targets, weights = supervision.targets.astype(np.int64), _weights(supervision, slice(None))
    pairs = zip(models, members, strict=True)
    return [ForeignLearner(model.fit(codes[:, m.start : m.stop], targets, **weights)) for model, m in pairs]


def _weights(supervision: Supervision, batch: Any) -> dict[str, np.ndarray]:
    return {} if supervision.weights is None else {"sample_weight": supervision.weights[batch]}


def _stream(
    models: list[Any],
    encoder: BagEncoder,
    bags: Bags,
    members: Sequence[range],
    supervision: Supervision,
    seed: int,
    n_batches: int,
) -> list[Any]:
    """Each batch is a random share of all the bags, so that a store sorted by label trains as well as any."""
    from dask_ml.wrappers import Incremental

    wrappers = [Incremental(model, shuffle_blocks=False) for model in models]
    classes, random = np.arange(len(supervision.task.names)), np.random.default_rng(seed)
    with progress_bar("Training", _EPOCHS * len(bags)) as advance:
        for _ in range(_EPOCHS):
            for batch in np.array_split(random.permutation(len(bags)), n_batches):
                codes, targets = encoder.matrix(bags[batch]), supervision.targets[batch].astype(np.int64)
                for wrapper, m in zip(wrappers, members, strict=True):
                    options = {"classes": classes, **_weights(supervision, batch)}
                    wrapper.partial_fit(codes[:, m.start : m.stop], targets, **options)
                advance(len(batch))
    return [wrapper.estimator_ for wrapper in wrappers]
