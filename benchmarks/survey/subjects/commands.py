"""The commands: in a warm process on a store or a cluster, and at the small size as a whole process."""

import contextlib
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from sklearn.model_selection import KFold

import scalemil as sm
from benchmarks.harness import run_measured
from benchmarks.survey.peers import encoders, models, pairs, reading
from benchmarks.survey.shapes import LAYOUTS, SEED, SIZES, Packed
from benchmarks.survey.subject import Case, Prepare, Subject, Work
from benchmarks.survey.subjects import formats, images
from benchmarks.survey.subjects.learners import ALL_PAIRS, K, products
from scalemil import vision
from scalemil.cli.main import main

PROCESS_BUDGET = 800_000_000
_FOLDS = 3
_WITH_CLASSES = (*LAYOUTS, "classes")
_WITH_K = (*LAYOUTS, "k1", "k256")
_mifv = models.pipeline(encoders.fisher, models.sgd)


def _run(name: str, words: Callable[[Case], list[Any]], suffix: str | None, case: Case) -> Any:
    """If there is a `suffix`, the last word is a new path with it."""
    given = [name, "--quiet", *words(case)]

    def job() -> None:
        argv = list(map(str, [*given, *[case.out(suffix or "")] * bool(suffix)]))
        if case.interface == "process":
            case.memory = run_measured("-m", "scalemil", *argv, "--memory", PROCESS_BUDGET)[1], PROCESS_BUDGET
            return
        printed = io.StringIO()
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            failed = main(argv + (["--scheduler", case.scheduler] if case.scheduler else []))
        if failed:
            raise sm.InputError(printed.getvalue())

    return job


def _command(name: str, words: Any, suffix: str | None, peers: dict[str, Prepare], **fields: Any) -> Subject:
    fields.setdefault("interfaces", ("store", "cluster", "process"))
    return Subject(
        f"cli-{name}", "command", (f"scalemil {name}",), partial(_run, name, words, suffix), peers, **fields
    )


def _store(case: Case) -> Path:
    return case.data.store_path


def _with_k(case: Case) -> list[Any]:
    return [_store(case), "--set", f"n_components={case.k}"]


def _with_model(case: Case) -> list[Any]:
    if not (path := case.data.folder / f"mifv-{case.k}.smil").exists():
        sm.save_model(sm.MIFV(case.k).fit(case.data.arrays[:1000], case.data.labels[:1000]), path)
    return [path, _store(case)]


def _generate(case: Case) -> list[Any]:
    shape = case.data.shape
    return ["--bags", case.data.n_bags, "--instances", shape.instances, "--features", shape.features]


def _locate(case: Case) -> list[Any]:
    store, model = case.data.folder / "windows.zarr", case.data.folder / "windows.smil"
    if not model.exists():
        bags = vision.image_bags(images.scenes(case.data), "windows", out=store)
        sm.save_model(sm.MISVM(cv=None).fit(bags), model)
    return [model, store, "--out"]


def _video(case: Case) -> tuple[list[Path], np.ndarray]:
    from PIL import Image

    video = vision.make_video(images.n_images(case.data), "cup", size=images.SIZE, random_state=SEED)
    paths = [case.folder / "frames" / f"{at:06}.jpg" for at in range(len(video.images))]
    paths[0].parent.mkdir()
    for frame, path in zip(video.images, paths, strict=True):
        Image.fromarray(frame).save(path)
    return paths, video.boxes[0].ravel()


def _track(case: Case) -> list[Any]:
    paths, box = _video(case)
    return [paths[0].parent, "--box", *box, "--out"]


def _opencv_tracker(case: Case) -> Any:
    import cv2

    paths, (x0, y0, x1, y1) = _video(case)

    def job() -> list[Any]:
        tracker = cv2.TrackerMIL.create()
        tracker.init(cv2.imread(paths[0]), [int(x0), int(y0), int(x1 - x0), int(y1 - y0)])
        return [tracker.update(cv2.imread(path)) for path in paths[1:]]

    return job


def _from_store(job: Callable[[Packed, Case], Any]) -> Prepare:
    """A peer of a command reads the store too."""

    def prepare(case: Case) -> Any:
        path = _store(case)
        return lambda: job(reading.store(path), case)

    return prepare


def _peer_encode(bags: Packed, case: Case) -> None:
    codes = encoders.fisher(bags, case.data.labels, case.k)(bags)
    reading.write_zarr(Packed(codes, np.arange(len(codes) + 1)), case.out(".zarr"))


def _peer_evaluate(bags: Packed, case: Case) -> None:
    arrays, baseline = bags.arrays(), models.pipeline(encoders.pooling, models.primal)
    for fold in KFold(_FOLDS).split(arrays):
        train, test = (Packed.of([arrays[at] for at in part]) for part in fold)
        for fit in (_mifv, baseline):
            fit(train, case.data.labels[fold[0]], case.k)(test)


def _peer_predict(case: Case) -> Any:
    predict = _mifv(case.data.packed.between(0, min(1000, case.data.n_bags)), case.data.labels[:1000], case.k)
    return _from_store(
        lambda bags, _: pyarrow.csv.write_csv(pa.table({"prediction": predict(bags)}), case.out(".csv"))
    )(case)


_CODES = {"k": K, "many": True, "work": products(4, 1)}
_DRAWS = Work("one write, and 18 flop a value", flops=lambda case: 18)
_DIGITS = Work("2 reads for each of 4 models", 8, values=lambda case: (case.data.n_bags + 1000) * 10 * 64)
_WINDOWS = Work("one read", values=lambda case: sm.open_bags(_locate(case)[1]).nbytes // 4)
_COUNTS = Work("one read of offsets and labels", values=lambda case: 4 * case.data.n_bags)

SUBJECTS = [
    _command("info", lambda c: [_store(c)], None, {}, work=_COUNTS, many=True),
    _command("check", lambda c: [_store(c)], None, {}, shapes=_WITH_CLASSES, many=True),
    _command(
        "generate",
        _generate,
        ".zarr",
        {},
        work=_DRAWS,
        shapes=(*SIZES, "narrow", "wide", "singles"),
        many=True,
    ),
    _command(
        "convert",
        lambda c: [formats.CSV(c.data)],
        ".zarr",
        {"pyarrow + zarr": partial(formats.peer_read, formats.CSV, reading.csv, True)},
    ),
    _command(
        "encode",
        lambda c: [*_with_k(c), "--out"],
        ".zarr",
        {"VLFeat + zarr": _from_store(_peer_encode)},
        shapes=_WITH_K,
        **_CODES,
    ),
    _command(
        "train",
        lambda c: [*_with_k(c), "--out"],
        ".smil",
        {"VLFeat + SGD": _from_store(lambda bags, c: _mifv(bags, c.data.labels, c.k))},
        shapes=(*_WITH_K, "classes"),
        **_CODES,
    ),
    _command(
        "predict",
        lambda c: [*_with_model(c), "--out"],
        ".csv",
        {"VLFeat + pyarrow": _peer_predict},
        shapes=(*_WITH_K, "classes"),
        **_CODES,
    ),
    _command(
        "explain",
        lambda c: [*_with_model(c), "--out"],
        ".parquet",
        {},
        shapes=(*_WITH_K, "classes"),
        k=K,
        many=True,
        work=products(8, 1),
    ),
    _command(
        "suggest",
        lambda c: [*_with_model(c), "--no-label", "--out"],
        ".csv",
        {},
        shapes=_WITH_CLASSES,
        **_CODES,
    ),
    _command(
        "evaluate",
        lambda c: [*_with_k(c), "--folds", _FOLDS],
        None,
        {"VLFeat + SGD": _from_store(_peer_evaluate)},
        shapes=_WITH_CLASSES,
        k=K,
        work=products(4 * _FOLDS, _FOLDS),
    ),
    _command(
        "neighbors",
        lambda c: [_store(c), "-k", c.k, "--out"],
        ".csv",
        {"NumPy": _from_store(lambda bags, c: pairs.nearest(bags, c.k))},
        k=7,
        work=ALL_PAIRS,
    ),
    _command(
        "cluster",
        lambda c: [_store(c), "--clusters", c.k, "--out"],
        ".csv",
        {"NumPy": _from_store(lambda bags, c: models.bamic(bags, None, c.k)(bags))},
        k=5,
    ),
    _command("demo", lambda c: ["--bags", c.data.n_bags], None, {}, work=_DIGITS, shapes=SIZES),
    _command("locate", _locate, ".csv", {}, work=_WINDOWS, shapes=SIZES),
    _command(
        "track",
        _track,
        ".csv",
        {"OpenCV TrackerMIL": _opencv_tracker},
        work=images.PIXELS,
        shapes=SIZES,
        interfaces=("list", "process"),
    ),
]
