"""The image bag generators, from JPEG files to bags."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from benchmarks.harness import CORES
from benchmarks.survey.shapes import SEED, SIZES, Data
from benchmarks.survey.subject import Case, Subject, Work
from scalemil import vision

SIZE = (208, 176)
BAGS_AN_IMAGE = 30


def n_images(data: Data) -> int:
    return max(4, data.n_bags // BAGS_AN_IMAGE)


PIXELS = Work("one read of the pixels", values=lambda case: n_images(case.data) * SIZE[0] * SIZE[1] * 3 // 4)


def scenes(data: Data) -> Path:
    if not (folder := data.folder / "scenes").exists():
        vision.make_scenes(n_images(data), "cup", size=SIZE, random_state=SEED).save(folder)
    return folder


def _generate(name: str, case: Case) -> Any:
    paths = sorted(scenes(case.data).rglob("*.jpg"))
    return lambda: vision.image_bags(paths, name, out=None if case.interface == "list" else case.out(".zarr"))


def _library_calls(name: str, case: Case) -> Any:
    import cv2
    from PIL import Image

    from benchmarks.vision import PLAIN_LOOPS

    paths, describe = sorted(scenes(case.data).rglob("*.jpg")), PLAIN_LOOPS[name]
    case.cleanup.callback(cv2.setNumThreads, cv2.getNumThreads())
    cv2.setNumThreads(1)
    case.cleanup.enter_context(threadpool_limits(1))
    pool = case.cleanup.enter_context(ThreadPoolExecutor(CORES, initializer=threadpool_limits, initargs=(1,)))
    return lambda: list(pool.map(lambda path: describe(Image.open(path)), paths))


SUBJECTS = [
    Subject(
        f"image-{name}",
        "image",
        (f"generator {name}",),
        partial(_generate, name),
        {"library calls": partial(_library_calls, name)},
        PIXELS,
        SIZES,
    )
    for name in vision.GENERATORS
]
