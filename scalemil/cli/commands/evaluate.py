"""Compare models by cross-validation."""

from argparse import ArgumentParser, Namespace

import scalemil as sm
from scalemil.cli.estimators import add_settings, build
from scalemil.cli.inputs import add_data, open_data
from scalemil.cli.printing import show, table


def add_arguments(parser: ArgumentParser) -> None:
    add_data(parser)
    parser.add_argument("--model", default="mifv", help="names separated by commas (default: mifv)")
    parser.add_argument("--folds", type=int, default=10, metavar="N")
    parser.add_argument("--repeats", type=int, default=1, metavar="N")
    add_settings(parser)


def run(args: Namespace) -> None:
    models = build(args, args.model.split(","))
    results = sm.evaluate(
        open_data(args), models, folds=args.folds, repeats=args.repeats, random_state=args.seed
    )
    show(args, {"results": results}, table([list(results[0]), *(list(row.values()) for row in results)]))
