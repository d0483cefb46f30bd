"""Bag generators, object discovery and tracking, on scenes made of scikit-image's and scikit-learn's images.

python -m benchmarks.vision [speed] [accuracy] [discovery] [tracking]
"""

import tempfile
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pywt
from distributed import Client, LocalCluster
from PIL import Image
from skimage import color, feature, filters, measure, segmentation
from sklearn.cluster import KMeans
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

import scalemil as sm
from benchmarks.harness import CORES, Targets, arguments, timed
from scalemil import vision

OBJECTS = ("flower", "cat", "cup", "face", "badge")
SIZE = (256, 192)
LEARNERS = {
    "pooling": partial(sm.PoolingClassifier, ["mean", "max"]),
    "mifv": sm.MIFV,
    "mivlad": sm.MIVLAD,
    "misvm": partial(sm.MISVM, cv=None),
    "mmdl": lambda: make_pipeline(vision.MMDLEncoder(), sm.LinearClassifier()),
}
FINDERS = {
    "low-rank": vision.LowRankDiscovery,
    "RMI-SVM": partial(sm.RMISVM, cv=None),
    "multi-fold": partial(sm.MultiFoldMIL, cv=None),
}


def grey(image: Image.Image) -> np.ndarray:
    return np.asarray(image.convert("L"))


def clusters(values: np.ndarray, k: int) -> np.ndarray:
    points = values.reshape(-1, values.shape[2])
    sample = points[:: max(1, len(points) // 1024)]
    return KMeans(k, n_init=1, random_state=0).fit(sample).predict(points).reshape(values.shape[:2])


def bands(image: Image.Image, wavelet: str) -> np.ndarray:
    low, details = pywt.dwt2(grey(image) / np.float32(255), wavelet, "periodization")
    return np.dstack([low, *np.abs(details)])


def mixtures(image: Image.Image) -> np.ndarray:
    points = color.rgb2lab(image.reduce(2)).reshape(-1, 3)
    sample = points[:: len(points) // 1024]
    fits = [GaussianMixture(k, max_iter=100, tol=1e-2, random_state=0).fit(sample) for k in range(2, 6)]
    return min(fits, key=lambda fit: fit.bic(sample)).predict(points)


def basins(image: Image.Image) -> np.ndarray:
    edges = filters.sobel(clusters(color.rgb2luv(image.reduce(2)), 8).astype(float))
    return segmentation.watershed(edges, measure.label(edges == 0))


# The main library calls of each generator, at its working size. Most do only a part of its work.
PLAIN_LOOPS: dict[str, Callable[[Image.Image], object]] = {
    **dict.fromkeys(["row", "sb", "sbn"], np.asarray),
    "blobworld": mixtures,
    "kmeansseg": lambda image: clusters(np.dstack([image.reduce(4), 255 * bands(image, "db2")[::2, ::2]]), 6),
    "wavseg": lambda image: measure.label(clusters(bands(image, "haar"), 2), background=-1),
    "jseg": basins,
    "lbp": lambda image: feature.local_binary_pattern(grey(image), 8, 1, "nri_uniform"),
    "sift": lambda image: cv2.SIFT.create(40).detectAndCompute(grey(image), None),
    "windows": lambda image: [
        feature.hog(grey(image.resize((160, 120))), 8, (cell, cell), (4, 4)) for cell in (7, 10, 15, 21, 30)
    ],
    "proposals": lambda image: segmentation.felzenszwalb(np.asarray(image.resize((160, 120))), 100, sigma=0),
}


def our_rate(name: str, paths: list[Path], workers: int) -> float:
    with sm.config(workers=workers):
        return len(paths) / timed(lambda: vision.image_bags(paths, name), 2)[0]


def plain_rate(name: str, paths: list[Path]) -> float:
    """On one core, as ours is."""
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        return len(paths) / timed(lambda: [PLAIN_LOOPS[name](Image.open(path)) for path in paths], 2)[0]


def compare_rates(targets: Targets, name: str, paths: list[Path], cluster: LocalCluster) -> None:
    our_rate(name, paths[:2], 1)
    scenes = paths
    # About half a second of work.
    paths = list(islice(cycle(paths), max(len(paths), int(our_rate(name, paths[:16], 1) / 2))))
    one, threads = our_rate(name, paths, 1), our_rate(name, paths, CORES)
    plain = plain_rate(name, scenes)
    with Client(cluster):
        processes = our_rate(name, paths, CORES)
    if name in ("row", "sb", "sbn"):
        targets.at_least(f"{name}: images a second a core", one, min(500, plain), f"decoding {plain:.0f}/s")
    else:
        targets.at_least(f"{name}: against a plain loop", one / plain, 1, f"{one:.0f}/s, loop {plain:.0f}/s")
    detail = f"threads {threads:.0f}/s, processes {processes:.0f}/s"
    targets.report(f"{name}: {CORES} workers against one", max(threads, processes) / one, detail)


def speed(targets: Targets, scale: float) -> None:
    """From JPEG files to bags."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=CORES, threads_per_worker=1, **local) as cluster,
    ):
        vision.make_scenes(max(32, int(96 * scale)), size=SIZE).save(Path(folder, "scenes"))
        for name in vision.GENERATORS:
            compare_rates(targets, name, sorted(Path(folder).rglob("*.jpg")), cluster)


def accuracy(targets: Targets, scale: float) -> None:
    """AUC on the second half of the scenes, after training on the first."""
    half = max(20, int(100 * scale) * 2)
    for target in ("cat", "3"):
        scenes = vision.make_scenes(2 * half, target, size=SIZE)
        print(f"\nAUC, {target:<8}", *(f"{name:>8}" for name in LEARNERS))
        for name in vision.GENERATORS:
            bags, labels = vision.image_bags(scenes.images, name), scenes.labels
            models = (make().fit(bags[:half], labels[:half]) for make in LEARNERS.values())
            aucs = [roc_auc_score(labels[half:], model.decision_function(bags[half:])) for model in models]
            print(f"{name:<13}", *(f"{auc:8.2f}" for auc in aucs), flush=True)


def finding(model: Any, bags: sm.Bags, truth: list[np.ndarray], n: int) -> list[float]:
    """As on PASCAL VOC: CorLoc on the `n` training images, and average precision on the rest."""
    training = bags[:n]
    model.fit(training)
    corlocs = [
        vision.corloc(vision.locate(model, training, whole=whole), truth[:n]) for whole in (None, training)
    ]
    return [*corlocs, vision.average_precision(vision.locate(model, bags[n:], whole=training), truth[n:])]


def discovery(targets: Targets, scale: float) -> None:
    n, results = max(40, int(100 * scale) * 2), []
    print("\nCorLoc of key instances, CorLoc with `whole`, AP with `whole`:", ", ".join(FINDERS))
    for seed, target in enumerate([*OBJECTS, *range(10)]):
        scenes = vision.make_scenes(n + n // 2, target, random_state=seed)
        bags = vision.image_bags(scenes.images, "proposals", labels=scenes.labels)
        results.append([finding(make(), bags, scenes.boxes, n) for make in FINDERS.values()])
        print(f"{target!s:<8}", *("{:8.2f} {:.2f} {:.2f}".format(*row) for row in results[-1]), flush=True)
    for name, (keys, whole, precision) in zip(FINDERS, np.mean(results, axis=0), strict=True):
        detail = f"key instances alone {keys:.3f}, AP {precision:.3f}"
        targets.at_least(f"{name}: mean CorLoc of {len(results)} targets", whole, 0.8, detail)


def tracking(targets: Targets, scale: float) -> None:
    overlaps, seconds, n_frames = [], 0.0, max(20, int(200 * scale))
    for seed, target in enumerate(OBJECTS * 2):
        video = vision.make_video(n_frames, target, random_state=seed)
        vision.MILTracker().track(video.images[:2], video.boxes[0])
        took, boxes = timed(partial(vision.MILTracker().track, video.images, video.boxes[0]))
        overlaps.append(np.mean(list(map(vision.box_iou, boxes, video.boxes))))
        seconds += took
    targets.at_least("tracker: mean IoU of 10 videos", np.mean(overlaps), 0.6, str(np.round(overlaps, 2)))
    targets.at_least("tracker: frames a second, 320 × 240", len(overlaps) * n_frames / seconds, 30)


def main() -> None:
    parts = {part.__name__: part for part in (speed, accuracy, discovery, tracking)}
    args, targets = arguments(__doc__, list(parts)), Targets()
    for name in args.parts:
        parts[name](targets, args.scale)
    targets.finish()


if __name__ == "__main__":
    main()
