"""Bags with several labels each, generated lazily at any size."""

from typing import Any

import numpy as np

from scalemil.bags.block import expand_ranges
from scalemil.bags.collection import Bags
from scalemil.bags.source import Reader, Source
from scalemil.base.parameters import check_count
from scalemil.datasets.clusters import make_bags
from scalemil.datasets.shapes import check_counts


class _JoinedSource(Source):
    """Every `count` consecutive bags of another source as one."""

    checked = True

    def __init__(self, parts: Source, count: int) -> None:
        self.parts, self.count = parts, count
        self.sizes = parts.sizes.reshape(-1, count).sum(axis=1)
        self.n_features, self.dtype, self.name = parts.n_features, parts.dtype, parts.name
        self.instance_columns, self.read_overhead = parts.instance_columns, parts.read_overhead

    def _parts_of(self, index: np.ndarray) -> np.ndarray:
        return expand_ranges(index * self.count, np.full(len(index), self.count))

    def reader(self, index: np.ndarray) -> Reader:
        return self.parts.reader(self._parts_of(index))

    def column_reader(self, name: str, index: np.ndarray) -> Reader:
        return self.parts.column_reader(name, self._parts_of(index))


def make_multilabel_bags(
    n_bags: int = 1000,
    n_instances: int = 20,
    n_features: int = 64,
    *,
    n_labels: int = 5,
    most_labels: int = 3,
    witness_rate: float = 0.5,
    separation: float = 5.0,
    dtype: Any = "float32",
    random_state: Any = 0,
) -> Bags:
    """Bags with a label matrix. Instances are made as they are read.

    A bag joins `most_labels` smaller ones from `make_bags`, each of which is background or holds the
    witnesses of one label. The other parameters are those of `make_bags`.

    Examples
    --------
    >>> make_multilabel_bags(10, n_labels=4).labels.shape
    (10, 4)
    """
    check_counts(n_bags=n_bags, n_instances=n_instances, most_labels=most_labels)
    check_count("n_labels", n_labels, least=2)
    parts = make_bags(
        n_bags * most_labels,
        max(1, round(n_instances / most_labels)),
        n_features,
        n_classes=n_labels + 1,
        witness_rate=witness_rate,
        separation=separation,
        noise=0,
        dtype=dtype,
        random_state=random_state,
    )
    matrix = np.zeros((n_bags, n_labels + 1), np.int8)
    matrix[np.arange(len(parts)) // most_labels, parts.labels] = 1
    source = _JoinedSource(parts.source, most_labels)
    source.labels = matrix[:, 1:].copy()
    return Bags(source)
