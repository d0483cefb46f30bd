"""The command line as whole processes: how soon it answers, and whether --dry-run foretells its memory.

python -m benchmarks.commands --data FOLDER [startup] [dry_run]
"""

import json
import subprocess
import sys
import tempfile

from benchmarks.harness import Targets, arguments, run_measured, workload


def seconds_once_compiled(*command):
    return min(run_measured("-m", "scalemil", *command)[0] for _ in range(3))


def startup(args, targets):
    if args.data is None:
        raise SystemExit("startup needs --data.")
    musk1 = args.data / "classic" / "musk1.csv"
    seconds = seconds_once_compiled("evaluate", musk1, "--model", "mifv", "--quiet")
    targets.at_most("Seconds of `scalemil evaluate` with miFV on Musk1", seconds, 3)
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        store, model = f"{folder}/musk1.zarr", f"{folder}/model.smil"
        commands = {
            "--help": [],
            "convert": [musk1, store],
            "info": [store],
            "check": [store],
            "train": [store, "--out", model],
            "predict": [model, store],
        }
        for name, options in commands.items():
            seconds = seconds_once_compiled(name, *options, "--overwrite", "--quiet")
            targets.report(f"Seconds of `scalemil {name}`", seconds)


def dry_run(args, targets):
    n_bags = round(100_000 * args.scale)
    store = workload("many", args.scratch, n_bags).source.name
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        model = f"{folder}/model.smil"
        commands = {
            "convert to Parquet": ["convert", store, f"{folder}/bags.parquet"],
            "encode": ["encode", store, "--out", f"{folder}/codes.zarr"],
            "train misvm": ["train", store, "--model", "misvm", "--out", model],
            "train mi-kernel": ["train", store, "--model", "mi-kernel", "--out", model],
            "train mifv": ["train", store, "--out", model],
            "train mifv in 900 MB": ["train", store, "--out", model, "--memory", "900MB"],
            "predict": ["predict", model, store, "--out", f"{folder}/predictions.csv"],
        }
        for name, options in commands.items():
            command = ["-m", "scalemil", *options, "--overwrite", "--quiet"]
            printed = subprocess.check_output([sys.executable, *command, "--dry-run", "--json"])
            estimate = json.loads(printed)["peak_memory_bytes"]
            _, peak = run_measured(*command)
            detail = f"{estimate / 1e6:,.0f} MB against {peak / 1e6:,.0f} MB"
            targets.at_least(f"{name}: estimated over real peak", estimate / peak, 1, detail)


def main():
    parts = {part.__name__: part for part in (startup, dry_run)}
    args, targets = arguments(__doc__, list(parts)), Targets()
    for name in args.parts:
        parts[name](args, targets)
    targets.finish()


if __name__ == "__main__":
    main()
