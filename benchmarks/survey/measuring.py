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
import warnings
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
_MOST_COLD_RUNS = 3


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


class _Compilations(event.Listener):
    count = 0

    def on_start(self, _: Any) -> None:
        self.count += 1

    on_end = on_start


@cache
def _compilations() -> _Compilations:
    event.register("numba:compiler_lock", listener := _Compilations())
    return listener


def _loaded() -> int:
    """Grows whenever this process imports a module, or compiles or loads a kernel."""
    return len(sys.modules) + _compilations().count


def _probe() -> tuple[int, float, int]:
    """What is loaded, CPU seconds so far, and the peak memory since the last call."""
    peak = harness.peak_bytes()
    Path("/proc/self/clear_refs").write_text("5")
    return _loaded(), time.process_time() + sum(os.times()[2:4]), peak


def _capped(job: Callable[[], Any], cap: float, notify: Callable[[], None]) -> tuple[float, Any]:
    """Seconds and result. A job that is still loading code gets its time anew."""

    def ring(*_: Any) -> None:
        nonlocal loaded
        if loaded == (loaded := _loaded()):
            raise _Stopped
        notify()

    loaded = _loaded()
    notify()
    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, cap, cap)
    try:
        return harness.timed(job)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _measure(request: Request, case: Any, job: Any, notify: Callable[[], None]) -> tuple[Outcome, Any]:
    """Runs that load code are discarded."""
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
        with sm.config(memory=budget, progress=False):
            seconds, result = _capped(job, request.cap, notify)
        after = probes()
        loaded, cpu_seconds, _ = (after - before).sum(axis=0)
        if loaded and n_cold < _MOST_COLD_RUNS:
            n_cold += 1
            continue
        held = [(after[0, 2], budget), *((peak, WORKER_BUDGET) for peak in after[1:, 2])]
        peak, allowed = case.memory or max(held, key=lambda pair: pair[0] / pair[1])
        runs.append(Outcome("ok", seconds, cpu_seconds, int(peak), allowed))
    fullest = max(runs, key=lambda run: run.peak / run.budget)
    return replace(min(runs, key=lambda run: run.seconds), peak=fullest.peak, budget=fullest.budget), result


@lru_cache(maxsize=1)
def _data(shape: str, n_bags: int, scratch: Path) -> Any:
    from benchmarks.survey.shapes import SHAPES, Data

    return Data(SHAPES[shape], n_bags, scratch / f"{shape}-{n_bags}")


def _answer(request: Request, notify: Callable[[], None]) -> Outcome:
    # Imported here, because the cluster's workers load this module for `_probe`.
    from benchmarks.survey.catalog import SUBJECTS
    from benchmarks.survey.subject import Case

    subject, data = SUBJECTS[request.subject], _data(request.shape, request.n_bags, request.scratch)
    with ExitStack() as cleanup:
        folder = Path(tempfile.mkdtemp(dir=request.scratch))
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        cleanup.callback(harness.end_children, os.getpid())
        case = Case(data, request.interface, data.shape.k or subject.k, folder, cleanup, request.scheduler)
        job = (subject.peers[request.peer] if request.peer else subject.prepare)(case)
        work = subject.work.count(case)
        outcome, result = _measure(request, case, job, notify)
    accuracy = np.mean((result == data.labels)[data.n_train :]) if subject.scored else None
    return replace(outcome, accuracy=accuracy, work=work)


def serve(connection: Connection, scratch: Path) -> None:
    """Answers each `Request` with None whenever the clock starts, and then with an `Outcome`."""
    warnings.simplefilter("ignore")
    os.chdir(scratch)
    tempfile.tempdir = str(scratch)
    while True:
        request = connection.recv()
        try:
            outcome = _answer(request, lambda: connection.send(None))
        except _Stopped:
            outcome = Outcome("timed out", request.cap)
        except (sm.BudgetError, sm.InputError) as error:
            outcome = Outcome("refused", note=f"{type(error).__name__}: {error}")
        except (Exception, SystemExit) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            note = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {error}"
            outcome = Outcome("crashed", note=note)
        connection.send(outcome)
