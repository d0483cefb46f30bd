"""Predict each bag's label with a saved model.

The columns are bag, prediction, and the probability of each class."""

from argparse import ArgumentParser, Namespace

import scalemil as sm
from scalemil.cli.inputs import add_data, open_data
from scalemil.cli.results import add_out, check_out, deliver


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from `scalemil train`")
    add_data(parser)
    add_out(parser)


def run(args: Namespace) -> None:
    from scalemil.io.results import prediction_batches

    check_out(args)
    model = sm.load_model(args.model)
    if not hasattr(model, "predict"):
        raise sm.InputError(f"{args.model} holds a {type(model).__name__}, which does not predict.")
    deliver(args, prediction_batches(model, open_data(args)), "predictions")
