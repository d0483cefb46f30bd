"""From 10,000 to 10,000,000 bags, on threads and on worker processes, and a projection to a billion.

python -m benchmarks.scaling

It needs 10 GB of scratch disk, and draws scaling.png and projection.png in the scratch folder.
"""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from distributed import Client
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

import scalemil as sm
from benchmarks.harness import CORES, WORKLOADS, Targets, arguments, run_measured, timed, workload

BUDGET = 2e9
PROJECTED_BAGS, PROJECTED_WORKERS = 1e9, 256
LINK_BYTES_A_SECOND = 1.25e9
# As the engine sizes tasks on a cluster, at its worst; docs/clusters.md has the rule.
TASKS_A_WORKER, BLOCKS_A_TASK, TASKS_A_LEAF = 8, 256, 16 / 15
COMMAND = """
import contextlib, sys
from scalemil.cli.main import main
with open(sys.argv[1], "w") as file, contextlib.redirect_stdout(file):
    sys.exit(main(sys.argv[2:]))
"""


def command(scratch: Path, *words: Any) -> dict[str, Any]:
    """A command's result under the budget, with its process's `wall` time and `peak` memory."""
    options = ["--memory", int(BUDGET), "--json", "--quiet", "--overwrite"]
    wall, peak = run_measured("-c", COMMAND, scratch / "result.json", *words, *options)
    return json.loads((scratch / "result.json").read_text()) | {"wall": wall, "peak": peak}


def train(targets: Targets, scratch: Path, name: str, n_bags: int) -> dict[str, Any]:
    _, size, width, dtype, n_components = WORKLOADS[name]
    store, model, title = (
        scratch / f"{name}-{n_bags}.zarr",
        scratch / "model.smil",
        f"{name}, {n_bags:,} bags",
    )
    runs = {}
    if not store.exists():
        shape = ["--bags", n_bags, "--instances", size, "--features", width, "--dtype", dtype]
        runs["generate"] = command(scratch, "generate", store, *shape)
    runs["train"] = command(scratch, "train", store, "--set", f"n_components={n_components}", "--out", model)
    if n_bags >= 1e6:
        runs["predict"] = command(scratch, "predict", model, store, "--out", scratch / "predictions.csv")
    for verb, run in runs.items():
        targets.at_most(f"{title}: {verb}, peak GB", run["peak"] / 1e9, BUDGET / 1e9, f"{run['wall']:.1f} s")
    fitted, last = sm.load_model(model), sm.open_bags(store)[-20_000:]
    auc = roc_auc_score(last.labels, fitted.decision_function(last))
    detail = f"{fitted.learners_[0].passes} solver passes, training AUC {auc:.3f}"
    targets.report(f"{title}: seconds to fit, without start-up", runs["train"]["seconds"], detail)
    return runs["train"]


def growth(targets: Targets, scratch: Path, sizes: list[int]) -> None:
    runs = [train(targets, scratch, "huge", n_bags) for n_bags in sizes]
    seconds = np.array([run["seconds"] for run in runs])
    a_bag = seconds / sizes
    targets.at_most(f"Time a bag at {sizes[-1]:,} over that at {sizes[-2]:,}", a_bag[-1] / a_bag[-2], 1.2)
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.loglog(sizes, seconds, "o-", label="measured")
    left.loglog(sizes, a_bag[-1] * np.array(sizes), ":", color="grey", label="proportional")
    left.set(xlabel="bags", ylabel="seconds", title=f"Fitting miFV on {CORES} cores")
    right.semilogx(sizes, [run["peak"] / 1e9 for run in runs], "o-", label="measured")
    right.axhline(BUDGET / 1e9, linestyle=":", color="grey", label="budget")
    right.set(xlabel="bags", ylabel="GB", title="Peak resident memory", ylim=(0, 1.15 * BUDGET / 1e9))
    left.legend(), right.legend(loc="lower right")
    figure.savefig(scratch / "scaling.png", dpi=100)


def two_workers() -> Client:
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    client = Client(n_workers=2, threads_per_worker=1, memory_limit="3GB", **loopback)
    for _ in range(2):
        sm.MIFV(8).fit(sm.make_bags(30_000, 10, 32, dtype="float16"))
        sm.MIFV(16).fit(sm.make_bags(6_000))
    return client


def processes(targets: Targets, scratch: Path, scale: float) -> None:
    for name, n_bags in (("many", 200_000), ("huge", 1_000_000)):
        bags = workload(name, scratch, int(n_bags * scale))

        def job(bags: sm.Bags = bags, size: int = WORKLOADS[name][4]) -> np.ndarray:
            return sm.MIFV(size).fit(bags).predict_proba(bags)

        with sm.config(workers=2):
            on_threads, expected = timed(job, 2)
        with two_workers():
            on_processes, found = timed(job, 2)
        title, detail = f"{name}, {len(bags):,} bags", f"{on_processes:.1f} s against {on_threads:.1f} s"
        targets.at_most(f"{title}: two processes over two threads", on_processes / on_threads, 1.25, detail)
        targets.at_most(f"{title}: largest change in a probability", np.abs(found - expected).max(), 0)


def counters(client: Client) -> dict[str, float]:
    """The scheduler shares its thread with the client's messages, so it is charged for both."""
    return {
        "wall": time.perf_counter(),
        "driver": time.thread_time(),
        "workers": sum(client.run(time.process_time).values()),
        "scheduler": client.run_on_scheduler(time.thread_time),
        "tasks": client.cluster.scheduler.n_tasks,
        "bytes": psutil.net_io_counters(pernic=True)["lo"].bytes_sent,
    }


def spent(client: Client, job: Any) -> tuple[dict[str, float], Any]:
    before, result, after = counters(client), job(), counters(client)
    return {name: after[name] - before[name] for name in after}, result


def projection(targets: Targets, scratch: Path, sizes: list[int]) -> None:
    paths, runs = [workload("huge", scratch, n_bags).source.name for n_bags in sizes], []
    with two_workers() as client:
        idle, _ = spent(client, lambda: time.sleep(3))
        for n_bags, path in zip(sizes, paths, strict=True):
            run, model = spent(client, lambda path=path: sm.MIFV(8).fit(sm.open_bags(path)))
            for name in ("scheduler", "bytes"):
                run[name] -= idle[name] * run["wall"] / idle["wall"]
            run["passes"] = passes = model.learners_[0].passes + 1
            scheduler, moved = run["scheduler"] / passes, run["bytes"] / passes
            detail = f"{scheduler * 1e3:.0f} ms of scheduler and {moved / 1e6:.1f} MB a pass"
            targets.report(f"{n_bags:,} bags on two workers: tasks a pass", run["tasks"] / passes, detail)
            detail = f"{passes} passes; CPU: workers {run['workers']:.1f} s, driver {run['driver']:.2f} s"
            targets.report(f"{n_bags:,} bags on two workers: seconds", run["wall"], detail)
            runs.append(run)
    small, large = runs
    # The budget leaves threads as much room for codes as the workers had.
    with sm.config(workers=2, memory="3.5GB"):
        on_threads, expected = timed(lambda: sm.MIFV(8).fit(sm.open_bags(paths[1])))
    assert np.array_equal(model.coef_, expected.coef_)
    detail = f"{large['wall']:.1f} s against {on_threads:.1f} s"
    targets.at_most(
        f"{sizes[1]:,} bags: two processes over two threads", large["wall"] / on_threads, 1.25, detail
    )
    a_bag = {name: max(0, large[name] - small[name]) / (sizes[1] - sizes[0]) for name in ("driver", "bytes")}
    # Quick workers are the harder case for everything else.
    a_bag["workers"] = min(small["workers"] / sizes[0], large["workers"] / sizes[1])
    a_task = small["scheduler"] / small["tasks"]
    detail = (
        f"workers {a_bag['workers'] * 1e9:.0f} ns, {a_bag['bytes']:.1f} bytes; {a_task * 1e3:.1f} ms a task"
    )
    targets.report("Each further bag: ns in the driver", a_bag["driver"] * 1e9, detail)

    _, size, width, _, _ = WORKLOADS["huge"]
    n_blocks = PROJECTED_BAGS * (2 * size * width + 4 * model.encoder_.n_features_out_) / 2**23
    counts = np.arange(2, 1025)
    leaves = np.maximum(TASKS_A_WORKER * counts, n_blocks / BLOCKS_A_TASK)
    seconds = {
        "workers": a_bag["workers"] * PROJECTED_BAGS / counts,
        "driver": np.full(len(counts), small["driver"] + a_bag["driver"] * PROJECTED_BAGS),
        "scheduler": a_task * TASKS_A_LEAF * leaves * (large["passes"] + 1),
        "network": np.full(len(counts), a_bag["bytes"] * PROJECTED_BAGS / LINK_BYTES_A_SECOND),
    }
    bites = {
        name: counts[np.append(values[:-1] > seconds["workers"][:-1], True)][0]
        for name, values in seconds.items()
    }
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, values in seconds.items():
        there = values[counts == PROJECTED_WORKERS][0]
        targets.report(f"Projection, a billion bags on {PROJECTED_WORKERS} workers: {name}, s", there)
        axes.loglog(counts, values, "--", label=name)
    first = min(bites, key=bites.__getitem__)
    targets.at_least(
        "Projection: workers at which a serial part outlasts them", bites[first], 64, f"the {first}"
    )
    axes.set(xlabel="workers", ylabel="seconds", title="Projection, not measured: fitting a billion bags")
    axes.legend()
    figure.savefig(scratch / "projection.png", dpi=100)


if __name__ == "__main__":
    args, targets = arguments(__doc__, ["growth", "slides", "processes", "projection"]), Targets()
    sizes = [int(args.scale * 10**power) for power in (4, 5, 6, 7)]
    if "growth" in args.parts:
        growth(targets, args.scratch, sizes)
    if "slides" in args.parts:
        train(targets, args.scratch, "slides", max(20, int(args.scale * WORKLOADS["slides"][0])))
    if "processes" in args.parts:
        processes(targets, args.scratch, args.scale)
    if "projection" in args.parts:
        projection(targets, args.scratch, sizes[-2:])
    targets.finish()
