"""Store → codebook → miFV, miVLAD or CCE → linear model, against the usual pipelines on the same cores."""

import warnings
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import zarr
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

import scalemil as sm
from benchmarks import vlfeat
from benchmarks.harness import (
    CORES,
    WORKLOADS,
    Targets,
    arguments,
    classic_accuracy,
    held_out,
    run_measured,
    timed,
    workload,
)

# The peers fit their mixture on as many instances as scalemil does.
SAMPLE = 16_384


def stored(name: str, args: Namespace, n_bags: int | None = None) -> sm.Bags:
    return workload(name, args.scratch, int((n_bags or WORKLOADS[name][0]) * args.scale))


def read_all(bags: sm.Bags) -> tuple[np.ndarray, np.ndarray]:
    group = zarr.open_group(bags.source.name, mode="r")
    return group["instances"][:], group["offsets"][:]


def skimage_fisher(values: np.ndarray, offsets: np.ndarray, encoder: sm.FisherEncoder) -> np.ndarray:
    from skimage.feature import fisher_vector

    mixture = GaussianMixture(encoder.n_components_, covariance_type="diag")
    parts = (encoder.means_, encoder.variances_, encoder.weights_, encoder.variances_**-0.5)
    mixture.means_, mixture.covariances_, mixture.weights_, mixture.precisions_cholesky_ = (
        part.astype(np.float32) for part in parts
    )

    def encode(x: np.ndarray, at: np.ndarray, out: np.ndarray) -> None:
        out[:] = [fisher_vector(x[start:stop], mixture, improved=True) for start, stop in pairwise(at)]

    with threadpool_limits(1):
        return vlfeat.in_parallel(values, offsets, encoder.n_features_out_, encode)


def encoding(args: Namespace, targets: Targets) -> None:
    for name, floor in (("tiny", 5), ("many", 5), ("slides", 2.5)):
        compare_encoders(name, floor, stored(name, args), targets)


def least_seconds(values: np.ndarray, offsets: np.ndarray, width: int, flops: float) -> dict[str, float]:
    """On every core: only reading the instances and filling a new array, and only `flops` of arithmetic."""
    runs = list(pairwise(np.linspace(0, len(offsets) - 1, 4 * CORES + 1).astype(int)))
    square = np.ones((1024, 1024), np.float32)

    def move() -> None:
        out = np.empty((len(offsets) - 1, width), np.float32)

        def one(run: tuple[int, int]) -> None:
            out[slice(*run)] = values[offsets[run[0]] : offsets[run[1]]].view(np.uint16).max()

        list(pool.map(one, runs))

    with ThreadPoolExecutor(CORES) as pool, threadpool_limits(1):
        products = timed(lambda: list(pool.map(np.matmul, [square] * CORES, [square] * CORES)), 5)[0]
        return {"memory": timed(move, 5)[0], "arithmetic": products * flops / (2 * 1024**3 * CORES)}


def compare_encoders(name: str, floor: float, store: sm.Bags, targets: Targets) -> None:
    """Both sides start from instances in memory and end with a new array of codes."""
    (values, offsets), k = read_all(store), WORKLOADS[name][4]
    repeats = {"tiny": 7, "many": 2, "slides": 1}[name]
    fisher = sm.FisherEncoder(k, weight_gradients=name == "slides").fit(store)
    vlad = sm.VLADEncoder(k, scale=False).fit(store)

    mixture = (fisher.means_, fisher.variances_, fisher.weights_)
    vlfeat.fisher(values, offsets[:9], *mixture)
    seconds, expected = timed(lambda: vlfeat.fisher(values, offsets, *mixture)[:200].copy(), repeats)
    peers = {"Fisher": {"VLFeat": seconds}}
    if name == "slides":
        seconds, expected = timed(lambda: skimage_fisher(values, offsets, fisher)[:200])
        peers["Fisher"]["scikit-image"] = seconds
        expected[:, -fisher.means_.size :] *= -1
    vlfeat.vlad(values, offsets[:9], vlad.means_)
    seconds = timed(lambda: vlfeat.vlad(values, offsets, vlad.means_).shape, repeats)[0]
    peers["VLAD"] = {"VLFeat with faiss": seconds}
    # The least arithmetic is that of the distances to the components, as one matrix product.
    limits = {
        "Fisher": least_seconds(values, offsets, fisher.n_features_out_, 4 * k * values.size),
        "VLAD": least_seconds(values, offsets, vlad.n_features_out_, 2 * k * values.size),
    }

    bags = store.load()
    arrays = list(bags)
    for what, encoder, least in (("Fisher", fisher, floor), ("VLAD", vlad, 3)):
        ours, listed = (seconds_to_encode(encoder, given, repeats + 2) for given in (bags, arrays))
        for peer, theirs in peers[what].items():
            rates = f"{len(bags) / ours:,.0f} against {len(bags) / theirs:,.0f} bags/s"
            targets.at_least(f"{what}, {name}: times {peer}", theirs / ours, least, rates)
        theirs = min(peers[what].values())
        targets.report("  from a plain list, while the peer has one array", theirs / listed)
        for limit, seconds in limits[what].items():
            targets.report(f"  the most that {limit} allows", theirs / seconds)
        if name != "slides":
            targets.report("  np.concatenate of that list, alone", theirs / seconds_to_join(arrays))
    # Squaring undoes the signed root, which magnifies rounding near zero.
    codes = fisher.transform(bags[:200])
    error = np.abs(codes * np.abs(codes) - expected * np.abs(expected)).sum(axis=1).mean()
    targets.at_most(f"Fisher, {name}: relative difference from the peer", error, 1e-3)


def seconds_to_encode(encoder: sm.FisherEncoder | sm.VLADEncoder, bags: Any, repeats: int) -> float:
    return timed(lambda: encoder.transform(bags).shape, repeats)[0]


def seconds_to_join(arrays: list[np.ndarray]) -> float:
    return timed(lambda: np.concatenate(arrays).shape, 3)[0]


def peer_codes(store: sm.Bags) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    values, offsets = read_all(store)
    sample = values[np.random.default_rng(0).choice(len(values), min(SAMPLE, len(values)), replace=False)]
    fitted = GaussianMixture(16, covariance_type="diag", random_state=0).fit(sample)
    mixture = (fitted.means_, fitted.covariances_, fitted.weights_)
    return vlfeat.fisher(values, offsets, *mixture), mixture


def peer_auc(learner: LinearSVC | SGDClassifier, mixture: tuple[np.ndarray, ...], test: sm.Bags) -> float:
    codes = vlfeat.fisher(np.concatenate(list(test)), np.append(0, np.cumsum(test.sizes)), *mixture)
    return roc_auc_score(test.labels, learner.decision_function(codes))


def our_fit(store: sm.Bags) -> tuple[float, sm.MIFV]:
    sm.MIFV(16).fit(store[:2000])
    return timed(lambda: sm.MIFV(16).fit(sm.open_bags(store.source.name)), 2)


def objective(model: LinearSVC | sm.LinearClassifier, codes: np.ndarray, labels: np.ndarray) -> float:
    scores = codes @ model.coef_[0].astype(np.float32) + model.intercept_[0]
    return np.sum(model.coef_**2) / 2 + np.sum(np.maximum(1 - (2 * labels - 1) * scores, 0) ** 2)


def liblinear(args: Namespace, targets: Targets) -> None:
    store, test = stored("many", args), held_out("many")
    ours, model = our_fit(store)
    vlfeat.fisher(np.zeros((1, 1), np.float32), np.arange(2), *np.ones((2, 1, 1)), np.ones(1))
    encoding_seconds, (codes, mixture) = timed(lambda: peer_codes(store))
    # On these codes the dual solver is the faster of LIBLINEAR's two.
    solving_seconds, svm = timed(lambda: LinearSVC(C=1, dual=True, tol=0.1).fit(codes, store.labels))
    theirs = encoding_seconds + solving_seconds
    aucs = roc_auc_score(test.labels, model.decision_function(test)), peer_auc(svm, mixture, test)
    detail = f"{ours:.2f} s against {theirs:.1f} s; AUC {aucs[0]:.4f} against {aucs[1]:.4f}"
    targets.at_least(
        f"Store to MIFV, {len(store):,} bags: times VLFeat + LinearSVC", theirs / ours, 20, detail
    )
    same = sm.LinearClassifier().fit(codes, store.labels)
    excess = objective(same, codes, store.labels) / objective(svm, codes, store.labels) - 1
    targets.at_most("  objective above LIBLINEAR's on the same codes, %", 100 * excess, 0.1)


def sgd(args: Namespace, targets: Targets) -> None:
    store, test = stored("many", args, 1_000_000), held_out("many")
    ours, model = our_fit(store)

    def peer() -> tuple[SGDClassifier, tuple[np.ndarray, ...]]:
        codes, mixture = peer_codes(store)
        learner = SGDClassifier(alpha=1 / len(store), average=True, max_iter=3, tol=None, random_state=0)
        return learner.fit(codes, store.labels), mixture

    theirs, fitted = timed(peer)
    aucs = roc_auc_score(test.labels, model.decision_function(test)), peer_auc(*fitted, test)
    detail = f"{ours:.2f} s against {theirs:.1f} s"
    targets.at_least(f"Store to MIFV, {len(store):,} bags: times VLFeat + SGD", theirs / ours, 4, detail)
    targets.at_least("  AUC above the peer's", aucs[0] - aucs[1], 0, f"{aucs[0]:.4f} against {aucs[1]:.4f}")


def memory(args: Namespace, targets: Targets) -> None:
    store = stored("many", args, 1_000_000)
    options = ["--set", "n_components=16", "--memory", "1.5GB", "--overwrite", "--quiet"]
    out = args.scratch / "model.smil"
    seconds, peak = run_measured("-m", "scalemil", "train", store.source.name, "--out", out, *options)
    targets.at_most(
        f"scalemil train, {len(store):,} bags, --memory 1.5GB: peak GB", peak / 1e9, 1.5, f"{seconds:.1f} s"
    )


def workers(args: Namespace, targets: Targets) -> None:
    store = stored("many", args)
    model = our_fit(store)[1]
    for what, job in (
        ("Store to MIFV", lambda: sm.MIFV(16).fit(store)),
        ("Prediction", lambda: model.predict(store)),
    ):
        seconds = []
        for count in (1, 2):
            with sm.config(workers=count):
                seconds.append(timed(job, 3)[0])
        detail = f"{seconds[1]:.2f} s against {seconds[0]:.2f} s"
        targets.at_least(f"{what}: two workers against one", seconds[0] / seconds[1], 1.7, detail)


def accuracy(args: Namespace, targets: Targets) -> None:
    if args.data is None:
        print("Accuracy needs --data.")
        return
    for name, floor in (("mifv", 80.5), ("mivlad", 79), ("cce", 74), ("pooling", 76.2)):
        scores = classic_accuracy(sm.list_models()[name](), args.data, repeats=10)
        detail = " ".join(f"{score:.1f}" for score in scores)
        targets.at_least(f"{name}: mean accuracy on the classic sets", np.mean(scores), floor, detail)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    parts = {part.__name__: part for part in (encoding, liblinear, sgd, memory, workers, accuracy)}
    options, results = arguments(__doc__, list(parts)), Targets()
    for chosen in options.parts:
        parts[chosen](options, results)
    results.finish()
