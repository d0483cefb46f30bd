"""Builds and runs Dask graphs, on threads or on the active ``distributed.Client``."""

import sys
import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, reduce
from typing import Any

import dask.threaded
from dask.task_spec import DataNode, Task, TaskRef

from scalemil.engine import budget
from scalemil.engine.progress import progress_bar
from scalemil.engine.threads import serial_blas

_FAN_IN = 4
_this_thread = threading.local()


def _inside_task() -> bool:
    if getattr(_this_thread, "busy", False):
        return True
    try:
        return "distributed" in sys.modules and sys.modules["distributed"].get_worker() is not None
    except ValueError:
        return False


def active_client() -> Any:
    """The cluster to run on, if any. Work started from inside a task stays in that task."""
    if "distributed" not in sys.modules or _inside_task():
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="scalemil")


def _run_task(function: Callable[[Any], Any], item: Any) -> Any:
    outer, _this_thread.busy = getattr(_this_thread, "busy", False), True
    try:
        with serial_blas():
            return function(item)
    finally:
        _this_thread.busy = outer


def _fold(combine: Callable[[Any, Any], Any], *parts: Any) -> Any:
    return reduce(combine, parts)


def _combine_tree(parts: list[Any], fold: Callable[[list[Any]], Any]) -> list[Any]:
    """The tree depends on the number of parts alone, so rounding is the same on every executor."""
    while len(parts) > 1:
        parts = [fold(parts[at : at + _FAN_IN]) for at in range(0, len(parts), _FAN_IN)]
    return parts


def _graph(function: Callable[[Any], Any], items: Sequence[Any]) -> tuple[dict[Any, Any], list[Any]]:
    # Fresh keys: a cached result of an earlier pass must never stand in for this one.
    name = f"scalemil-{uuid.uuid4().hex}"
    shared = f"function-{name}"
    graph = {shared: DataNode(shared, function)}
    keys = [(name, at) for at in range(len(items))]
    for key, item in zip(keys, items, strict=True):
        data = item if isinstance(item, TaskRef) else DataNode(None, item)
        graph[key] = Task(key, _run_task, TaskRef(shared), data)
    return graph, keys


def submit(client: Any, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Futures of ``function(item)``, which the cluster holds, and computes again if a worker is lost."""
    return client.get(*_graph(function, items), sync=False)


def run(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    *,
    combine: Callable[[Any, Any], Any] | None = None,
    title: str | None = None,
    counts: Sequence[int] | None = None,
    unit: str = "bags",
    task_bytes: int = 0,
    local: bool = False,
) -> list[Any]:
    """``[function(item) for item in items]``, in parallel.

    Parameters
    ----------
    function : sent to each worker once. It may run more than once for an item.
    items : picklable values, or futures from `submit`.
    combine : folds the results, in a fixed order, into a list of one.
    title, counts, unit : the progress bar's text, and how many units each item stands for.
    task_bytes : the peak memory of one call. Fewer threads run if the budget asks for it.
    local : stay in this process even if there is a cluster.
    """
    client = None if local else active_client()
    threads = 1 if client else budget.threads_for(task_bytes, title or "One block")
    counts = counts or [1] * len(items)
    if not client and (len(items) <= 1 or _inside_task()):
        results = [_run_task(function, item) for item in items]
        return _combine_tree(results, lambda parts: _fold(combine, *parts)) if combine else results

    graph, keys = _graph(function, items)
    count_of = dict(zip(keys, counts, strict=True))

    def add_fold(parts: list[Any]) -> Any:
        key = (f"combine-{keys[0][0]}", len(graph))
        graph[key] = Task(key, _fold, combine, *map(TaskRef, parts))
        count_of[key] = sum(count_of[part] for part in parts)
        return key

    wanted = _combine_tree(keys, add_fold) if combine else keys
    with progress_bar(title, sum(counts), unit) as advance:
        if client:
            return _run_on_cluster(client, graph, wanted, count_of, advance)

        def after_task(key: Any, *_: Any) -> None:
            if key[0] == keys[0][0]:
                advance(count_of[key])

        with serial_blas():
            hooks = [(None, None, None, after_task, None)]
            return list(dask.threaded.get(graph, wanted, pool=_pool(threads), callbacks=hooks))


def _run_on_cluster(
    client: Any,
    graph: dict[Any, Any],
    wanted: list[Any],
    count_of: dict[Any, int],
    advance: Callable[[int], Any],
) -> list[Any]:
    from distributed import as_completed

    # Watching a task keeps its result alive, so the bar follows the first level of the tree, not the leaves.
    leaves = {key for key in count_of if not key[0].startswith("combine")}
    watched = [key for key in count_of if graph[key].dependencies & leaves] or wanted
    keys = list(dict.fromkeys(watched + wanted))
    futures = dict(zip(keys, client.get(graph, keys, sync=False), strict=True))
    results = [futures[key] for key in wanted]
    pending = as_completed([futures[key] for key in watched], loop=client.loop)
    del futures
    for future in pending:
        if future.status == "error":
            future.result()
        advance(count_of[future.key])
    return client.gather(results)
