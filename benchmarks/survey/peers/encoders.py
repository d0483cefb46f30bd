"""Each function fits on bags, their labels and K, and returns a function that encodes bags."""

from collections.abc import Callable
from types import SimpleNamespace

import faiss
import numpy as np
import scipy.sparse
from sklearn.kernel_approximation import Nystroem
from sklearn.mixture import GaussianMixture
from sklearn.tree import DecisionTreeClassifier

from benchmarks.survey.peers import pairs
from benchmarks.survey.shapes import Packed

Encode = Callable[[Packed], np.ndarray]
# As many instances as scalemil fits a codebook on.
_SAMPLE = 16_384


def _rows(bags: Packed, n: int = _SAMPLE) -> np.ndarray:
    return np.random.default_rng(0).choice(len(bags.values), min(n, len(bags.values)), replace=False)


def _mixture(bags: Packed, k: int) -> GaussianMixture:
    options = {"covariance_type": "diag", "init_params": "k-means++", "reg_covar": 1e-3, "tol": 1e-2}
    return GaussianMixture(k, random_state=0, **options).fit(bags.values[_rows(bags)])


def _k_means(bags: Packed, k: int) -> faiss.Kmeans:
    fitted = faiss.Kmeans(bags.values.shape[1], k, niter=10, min_points_per_centroid=1)
    fitted.train(bags.values[_rows(bags)])
    return fitted


def _means(values: np.ndarray, bags: Packed) -> np.ndarray:
    """A sparse product is several times as fast as `np.add.reduceat`."""
    shares = np.repeat(1 / bags.sizes.astype(np.float32), bags.sizes)
    return scipy.sparse.csr_array((shares, np.arange(len(values)), bags.offsets)) @ values


def _histogram(groups: np.ndarray, bags: Packed, k: int) -> np.ndarray:
    return np.bincount(bags.owners * k + groups, minlength=len(bags.sizes) * k).reshape(-1, k)


def fisher(train: Packed, _: np.ndarray, k: int) -> Encode:
    from benchmarks import vlfeat

    mixture = _mixture(train, k)
    return lambda bags: vlfeat.fisher(*bags, mixture.means_, mixture.covariances_, mixture.weights_)


def skimage_fisher(train: Packed, _: np.ndarray, k: int) -> Encode:
    from benchmarks import main_job

    mixture = _mixture(train, k)
    parts = SimpleNamespace(means_=mixture.means_, variances_=mixture.covariances_, weights_=mixture.weights_)
    parts.n_components_, parts.n_features_out_ = k, k + 2 * mixture.means_.size
    return lambda bags: main_job.skimage_fisher(*bags, parts)


def vlad(train: Packed, _: np.ndarray, k: int) -> Encode:
    from benchmarks import vlfeat

    centres = _k_means(train, k).centroids
    return lambda bags: vlfeat.vlad(*bags, centres)


def occupancy(train: Packed, _: np.ndarray, k: int) -> Encode:
    fitted = _k_means(train, k)
    return lambda bags: (_histogram(fitted.assign(bags.values)[1], bags, k) > 0).astype(np.float32)


def pooling(*_: object) -> Encode:
    return lambda bags: _means(bags.values, bags)


def similarities(train: Packed, _: np.ndarray, k: int) -> Encode:
    concepts = train.values[_rows(train, k)]

    def encode(bags: Packed) -> np.ndarray:
        least = [
            np.minimum.reduceat(pairs.squared(some, bags.values), bags.offsets[:-1], axis=1)
            for some in np.array_split(concepts, -(-len(concepts) // 32))
        ]
        return np.exp(np.concatenate(least).T / -concepts.shape[1])

    return encode


def medoid_distances(train: Packed, _: np.ndarray, k: int) -> Encode:
    medoids = pairs.k_medoids(train, k)
    return lambda bags: pairs.average_hausdorff(medoids, bags).T


def leaf_counts(train: Packed, labels: np.ndarray, k: int) -> Encode:
    """The first level of Weidmann, Frank and Pfahringer: a tree on instances that take their bag's label."""
    rows = _rows(train)
    tree = DecisionTreeClassifier(max_leaf_nodes=max(2, k), random_state=0)
    tree.fit(train.values[rows], labels[train.owners[rows]])
    return lambda bags: _histogram(tree.apply(bags.values), bags, tree.tree_.node_count).astype(np.float32)


def kernel_means(train: Packed, _: np.ndarray, k: int | None) -> Encode:
    """The set kernel's Nyström features, with as many landmarks as scalemil's default."""
    landmarks = train.values[_rows(train, k or 512)]
    fitted = Nystroem(n_components=len(landmarks), random_state=0).fit(landmarks)

    def encode(bags: Packed) -> np.ndarray:
        near = pairs.squared(bags.values, fitted.components_)
        near *= np.float32(-1 / landmarks.shape[1])
        codes = _means(np.exp(near, out=near), bags) @ fitted.normalization_.T
        return codes / np.linalg.norm(codes, axis=1, keepdims=True)

    return encode
