"""Count the bags, instances, features and classes."""

from argparse import ArgumentParser, Namespace

import scalemil as sm
from scalemil.cli.inputs import add_data, open_data
from scalemil.cli.printing import show, table


def add_arguments(parser: ArgumentParser) -> None:
    add_data(parser)


def run(args: Namespace) -> None:
    from scalemil.bags.summary import summary_rows

    bags = open_data(args)
    show(args, sm.summarize(bags), table(summary_rows(bags)))
