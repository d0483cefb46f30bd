"""Fit a model and save it."""

import time
from argparse import ArgumentParser, Namespace

import scalemil as sm
from scalemil.base.registry import MODELS
from scalemil.cli.estimators import add_settings, build
from scalemil.cli.inputs import add_data, open_data
from scalemil.cli.printing import show


def add_arguments(parser: ArgumentParser) -> None:
    add_data(parser)
    parser.add_argument("--model", default="mifv", help=f"{', '.join(MODELS)} (default: mifv)")
    parser.add_argument("--out", required=True, metavar="FILE", help="the model file to write")
    add_settings(parser)


def run(args: Namespace) -> None:
    from scalemil.io.outputs import check_writable

    model = build(args, [args.model])[args.model]
    check_writable(args.out, args.overwrite)
    bags, start = open_data(args), time.perf_counter()
    sm.save_model(model.fit(bags), args.out, overwrite=args.overwrite)
    seconds = time.perf_counter() - start
    result = {"model": args.model, "bags": len(bags), "seconds": seconds, "out": args.out}
    show(args, result, f"Trained {args.model} on {len(bags):,} bags in {seconds:.1f} s and saved {args.out}")
