"""`BagNeighbors`: the nearest bags, exactly or from an index."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from scalemil.base.estimator import BagEstimator
from scalemil.base.parameters import check_choice, check_count, seed_from
from scalemil.engine import budget
from scalemil.neighbors.distances import Metric
from scalemil.neighbors.exact import search_exactly
from scalemil.neighbors.references import References


class BagNeighbors(BagEstimator):
    """The nearest bags under a Hausdorff or Chamfer distance."""

    def __init__(
        self,
        n_neighbors: int = 10,
        *,
        metric: str = "min",
        method: str = "auto",
        rank: int = 2,
        scale: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.method = method
        self.rank = rank
        self.scale = scale
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        check_count("n_neighbors", self.n_neighbors)
        check_choice("method", self.method, ["auto", "exact"])
        bags = self._training_bags(X)
        self.metric_ = Metric.fit(bags, self.metric, self.rank, self.scale, seed_from(self.random_state))
        self.references_ = References(bags)
        return self

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Distances and positions of each query's nearest fitted bags. With no `X`, each fitted bag's others."""
        check_is_fitted(self)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        references = self.references_.bags
        queries = references if X is None else self._query_bags(X)
        itself = np.arange(len(queries)) if X is None else np.full(len(queries), -1)
        k = min(k, len(references) - (X is None))
        budget.require(36 * k * len(queries), "Holding the neighbours")
        found = search_exactly(queries, itself, references, self.metric_, k)
        return found.distances, found.neighbors
