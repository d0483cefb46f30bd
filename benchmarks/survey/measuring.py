"""Inside a worker process: the time and peak memory of one job."""

import ctypes
import gc
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from distributed import Client
from numba.core import event

import scalemil as sm
from benchmarks import harness

WORKER_BUDGET = 1_500_000_000
# A quick job is repeated, and its best time taken.
_MOST_RUNS, _ENOUGH_SECONDS = 3, 0.15
_MOST_COLD_RUNS, _COLD_SHARE, _FEW_MODULES = 3, 0.05, 30


@dataclass(frozen=True)
class Request:
    """Without a `peer`, scalemil's own job."""

    subject: str
    shape: str
    n_bags: int
    interface: str
    cap: float
    headroom: int
    scratch: Path
    peer: str | None = None
    scheduler: str | None = None


@dataclass(frozen=True)
class Outcome:
    """`status` is ok, refused, crashed or timed out. `peak` is that of the process nearest its `budget`."""

    status: str
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak: int | None = None
    budget: int | None = None
    accuracy: float | None = None
    work: tuple[float, float] | None = None
    note: str = ""


class _Stopped(BaseException):
    pass


class _Compiler(event.Listener):
    """Clocks the time in which numba compiles or loads kernels."""

    depth, spent = 0, 0.0

    def on_start(self, _: Any) -> None:
        self.spent -= 0 if self.depth else time.perf_counter()
        self.depth += 1

    def on_end(self, _: Any) -> None:
        self.depth -= 1
        self.spent += 0 if self.depth else time.perf_counter()

    def seconds(self) -> float:
        return self.spent + (time.perf_counter() if self.depth else 0)


@cache
def _compiler() -> _Compiler:
    event.register("numba:compiler_lock", listener := _Compiler())
    return listener


def _loaded() -> tuple[int, float]:
    return len(sys.modules), _compiler().seconds()


def _probe() -> tuple[int, float, float, int]:
    """So far: modules, seconds in the compiler and CPU seconds. Then the peak memory since the last call."""
    peak = harness.peak_bytes()
    Path("/proc/self/clear_refs").write_text("5")
    return *_loaded(), time.process_time() + sum(os.times()[2:4]), peak


def _cold(seconds: float, imported: float, compiling: float) -> bool:
    """Whether loading code may have taken a part of `seconds` that matters."""
    return compiling > _COLD_SHARE * seconds or imported > (0 if seconds < 1 else _FEW_MODULES)


def _capped(job: Callable[[], Any], cap: float, notify: Callable[[], None]) -> tuple[float, Any]:
    """Seconds and result. A job that has been loading code gets its time anew."""

    def ring(_: int, frame: Any) -> None:
        nonlocal loaded, stopped
        before, loaded = loaded, _loaded()
        importing = any("<frozen importlib" in at.f_code.co_filename for at, _ in traceback.walk_stack(frame))
        if stopped := not importing and not _cold(cap, *np.subtract(loaded, before)):
            raise _Stopped
        notify()

    loaded, stopped = _loaded(), False
    notify()
    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, cap, cap)
    try:
        return harness.timed(job)
    except Exception:
        # numba, for one, turns the alarm into an error of its own.
        if stopped:
            raise _Stopped from None
        raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _measure(request: Request, case: Any, job: Any, notify: Callable[[], None]) -> tuple[Outcome, Any]:
    """A run is discarded if loading code took a part of it that matters."""
    client = case.cleanup.enter_context(Client(request.scheduler)) if request.scheduler else None

    def probes() -> np.ndarray:
        return np.array(
            [_probe(), *(each for _, each in sorted(client.run(_probe).items() if client else ()))]
        )

    runs: list[Outcome] = []
    n_cold = 0
    while len(runs) < _MOST_RUNS and sum(run.seconds for run in runs) < _ENOUGH_SECONDS:
        if not runs:
            gc.collect()
            gc.freeze()
            ctypes.CDLL(None).malloc_trim(0)
            budget = psutil.Process().memory_info().rss + request.headroom
        result, before = None, probes()
        try:
            with sm.config(memory=budget, progress=False):
                seconds, result = _capped(job, request.cap, notify)
        except _Stopped:
            # A new cluster's workers may have spent the time on imports.
            if client and not n_cold and (probes() - before)[1:, 0].sum() > _FEW_MODULES:
                n_cold += 1
                continue
            raise
        after = probes()
        imported, compiling, cpu_seconds, _ = (after - before).sum(axis=0)
        if _cold(seconds, imported, compiling) and n_cold < _MOST_COLD_RUNS:
            n_cold += 1
            continue
        held = [(after[0, -1], budget), *((peak, WORKER_BUDGET) for peak in after[1:, -1])]
        peak, allowed = case.memory or max(held, key=lambda pair: pair[0] / pair[1])
        runs.append(Outcome("ok", seconds, cpu_seconds, int(peak), allowed))
    fullest = max(runs, key=lambda run: run.peak / run.budget)
    return replace(min(runs, key=lambda run: run.seconds), peak=fullest.peak, budget=fullest.budget), result


@lru_cache(maxsize=1)
def _data(shape: str, n_bags: int, scratch: Path) -> Any:
    from benchmarks.survey.shapes import SHAPES, Data

    return Data(SHAPES[shape], n_bags, scratch / f"{shape}-{n_bags}")


def _attempt(request: Request, notify: Callable[[], None]) -> Outcome:
    # Imported here, because the cluster's workers load this module for `_probe`.
    from benchmarks.survey.catalog import SUBJECTS
    from benchmarks.survey.subject import Case

    subject, data = SUBJECTS[request.subject], _data(request.shape, request.n_bags, request.scratch)
    with ExitStack() as cleanup:
        folder = Path(tempfile.mkdtemp(dir=request.scratch))
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        case = Case(data, request.interface, data.shape.k or subject.k, folder, cleanup, request.scheduler)
        job = (subject.peers[request.peer] if request.peer else subject.prepare)(case)
        work = subject.work.count(case)
        outcome, result = _measure(request, case, job, notify)
    accuracy = np.mean((result == data.labels)[data.n_train :]) if subject.scored else None
    return replace(outcome, accuracy=accuracy, work=work)


def answer(request: Request, notify: Callable[[], None]) -> Outcome:
    """`notify` is called whenever the clock starts."""
    try:
        return _attempt(request, notify)
    except _Stopped:
        return Outcome("timed out", request.cap)
    except (sm.BudgetError, sm.InputError) as error:
        return Outcome("refused", note=f"{type(error).__name__}: {error}")
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        note = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {error}"
        return Outcome("crashed", note=note)


def serve(connection: Connection, scratch: Path) -> None:
    """For each `Request`, sends None whenever the clock starts, and then an `Outcome`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.chdir(scratch)
    tempfile.tempdir = str(scratch)
    while True:
        outcome = answer(connection.recv(), lambda: connection.send(None))
        harness.end_children(os.getpid())
        connection.send(outcome)
