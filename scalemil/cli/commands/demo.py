"""Learn to spot a 9 among handwritten digits, from labels on whole bags alone."""

import tempfile
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

import scalemil as sm
from scalemil.base.registry import find
from scalemil.cli.printing import note, show, table

_MODELS = ("pooling", "cce", "mivlad", "mifv")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--bags", type=int, default=10_000, metavar="N", help="training bags (default: 10000)"
    )


def run(args: Namespace) -> None:
    from sklearn.metrics import roc_auc_score

    note(args, "Each bag holds about ten 8 × 8 digits, and is positive if one of them is a 9.")
    note(args, "The first run also compiles the kernels, which takes some seconds.")
    test = sm.make_digit_bags(1000, subset="test", random_state=args.seed + 1)
    results = []
    # A cluster's workers are likelier to see the current folder than this machine's temporary one.
    with tempfile.TemporaryDirectory(dir="." if args.scheduler else None) as folder:
        train = sm.make_digit_bags(args.bags, subset="train", random_state=args.seed)
        train = train.to_zarr(Path(folder, "digits.zarr"))
        note(args, f"Stored {len(train):,} bags. Testing on {len(test):,} bags of other images.")
        for name in _MODELS:
            start = time.perf_counter()
            model = find(name)(random_state=args.seed).fit(train)
            seconds = time.perf_counter() - start
            auc = roc_auc_score(test.labels, model.decision_function(test))
            results.append({"model": name, "accuracy": model.score(test), "roc_auc": auc, "seconds": seconds})
    show(args, {"results": results}, table([list(results[0]), *(list(row.values()) for row in results)]))
    note(args, "Now try your own data: scalemil evaluate DATA --model mifv")
