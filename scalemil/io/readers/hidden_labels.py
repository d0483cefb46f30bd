"""The last guard against a label among the features: a column that never varies within a bag."""

from collections.abc import Sequence

import numpy as np

from scalemil.bags.collection import Bags
from scalemil.bags.source import Source
from scalemil.errors import InputError
from scalemil.io.readers.options import Options, listed
from scalemil.io.readers.tables import BATCH_BYTES

_PROBES, _BAGS_A_PROBE = 8, 32


def refuse_hidden_label(source: Source, options: Options) -> None:
    """With no label column found, a feature that never varies within a bag may well be the label."""
    chosen = (options.label, options.features, options.labels)
    if source.labels is None and not options.max_label and all(option is None for option in chosen):
        refuse_steady_features(source, source.feature_names or [])


def refuse_steady_features(source: Source, names: Sequence[str]) -> None:
    """Looks at some bags from all through the source."""
    plural = np.flatnonzero(source.sizes > 1)
    if not names or not source.feature_names or len(plural) < 2:
        return
    steady, firsts = np.isin(source.feature_names, names), []
    for number, part in enumerate(np.array_split(plural, min(_PROBES, len(plural)))):
        part = part if number < _PROBES - 1 else part[::-1]
        n_bags = np.searchsorted(np.cumsum(source.sizes[part]) * source.n_features * 8, BATCH_BYTES)
        for bag in Bags(source)[np.sort(part[: np.clip(n_bags, 1, _BAGS_A_PROBE)])]:
            steady &= (bag == bag[0]).all(axis=0)
            firsts.append(bag[0].copy())
        if not steady.any():
            return
    if suspects := [
        source.feature_names[at] for at in np.flatnonzero(steady & (firsts != firsts[0]).any(axis=0)).tolist()
    ]:
        raise InputError(
            f"{source.name} is ambiguous: {listed(suspects)} does not vary within a bag, like a label. "
            "Name the label with --label (label=...), or pass --no-label (label=False) if this is a feature."
        )
