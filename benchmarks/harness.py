"""What every benchmark shares: workloads, timing, peak memory, and the table of targets."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import scalemil as sm

CORES = len(os.sched_getaffinity(0))
# name: bags, instances a bag, features, type, codebook size
WORKLOADS = {
    "tiny": (20_000, 5, 166, "float32", 2),
    "many": (200_000, 20, 64, "float32", 16),
    "slides": (400, 5_000, 512, "float16", 16),
    "huge": (10_000_000, 10, 32, "float16", 8),
}
CLASSIC = ("musk1.csv", "musk2.csv", "elephant.mat", "fox.mat", "tiger.mat")
WEKA = Path("/usr/share/java/weka.jar")
TEST_BAGS = 20_000


def warn_of_slow_blas() -> None:
    if "OPENBLAS_CORETYPE" in os.environ:
        print("OPENBLAS_CORETYPE is set, which slows NumPy. Unset it for fair timings.", file=sys.stderr)


def arguments(about: str | None, parts: Sequence[str] = ()) -> argparse.Namespace:
    """The options of every benchmark. ``parts`` are the sections that can be run alone."""
    warn_of_slow_blas()
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(parts)} (default: all)")
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    parser.add_argument("--scratch", type=Path, default=Path(tempfile.gettempdir(), "scalemil-benchmarks"))
    parser.add_argument(
        "--scale", type=float, default=1, help="multiply the number of bags, for a quick look"
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    args.parts = args.parts or list(parts)
    args.scratch.mkdir(parents=True, exist_ok=True)
    return args


def workload(name: str, scratch: Path, n_bags: int | None = None) -> sm.Bags:
    """A stored workload, generated once and kept in `scratch`."""
    usual, size, width, dtype, _ = WORKLOADS[name]
    path = scratch / f"{name}-{n_bags or usual}.zarr"
    if not path.exists():
        sm.make_bags(n_bags or usual, size, width, dtype=dtype).to_zarr(path)
    return sm.open_bags(path)


def held_out(name: str, n_bags: int = TEST_BAGS) -> sm.Bags:
    """Bags with the workload's concept that lie beyond the end of any stored one of up to a million."""
    _, size, width, dtype, _ = WORKLOADS[name]
    return sm.make_bags(1_100_000 + n_bags, size, width, dtype=dtype)[1_100_000:].load()


def timed(function: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The best time of `repeats` calls, and the last result."""
    best, result = np.inf, None
    for _ in range(repeats):
        result, start = None, time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - start)
    return best, result


def peak_bytes(pid: int | str = "self") -> int:
    """The kernel's high-water mark. It misses no peak, and unlike ru_maxrss owes nothing to the parent."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0)


def end_children(pid: int) -> None:
    for child in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()


def run_measured(*command: Any) -> tuple[float, int]:
    """Seconds and peak resident bytes of ``python *command``, in a process of its own."""
    start, peak = time.perf_counter(), 0
    child = psutil.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL)
    while child.poll() is None:
        peak = max(peak, peak_bytes(child.pid))
        time.sleep(0.01)
    if child.returncode:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, peak


def classic_accuracy(model: Any, data: Path, repeats: int) -> list[float]:
    """Accuracy in percent on each classic set, by repeated stratified 10-fold cross-validation."""
    from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score

    folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=repeats, random_state=0)
    sets = [sm.open_bags(data / "classic" / name).load() for name in CLASSIC]
    return [
        100 * cross_val_score(model, bags, bags.labels, cv=folds, error_score="raise").mean() for bags in sets
    ]


class Targets:
    """Prints each figure beside its target. `finish` exits with an error if any was missed."""

    def __init__(self) -> None:
        self.missed = 0

    def at_least(self, what: str, value: float, floor: float, detail: str = "") -> None:
        self._row(what, value, f">= {floor:g}", value >= floor, detail)

    def at_most(self, what: str, value: float, ceiling: float, detail: str = "") -> None:
        self._row(what, value, f"<= {ceiling:g}", value <= ceiling, detail)

    def report(self, what: str, value: float, detail: str = "") -> None:
        self._row(what, value, "", True, detail)

    def finish(self) -> None:
        raise SystemExit(f"{self.missed} missed" if self.missed else 0)

    def _row(self, what: str, value: float, target: str, met: bool, detail: str) -> None:
        self.missed += not met
        print(f"{what:<60} {value:>9.4g} {target:<10} {'' if met else 'MISSED':<6} {detail}", flush=True)
