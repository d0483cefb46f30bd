"""The options that say how to read DATA. They are the keywords of `open_bags`."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import scalemil as sm
from scalemil.cli.printing import note

if TYPE_CHECKING:
    from scalemil.bags.collection import Bags


def add_data(parser: ArgumentParser, metavar: str = "DATA") -> None:
    parser.add_argument("data", metavar=metavar, help="a store, a file or a folder of bags")


def open_data(args: Namespace, path: str | None = None) -> "Bags":
    """DATA, or another `path` read with the same options."""
    bags = sm.open_bags(path or args.data)
    for line in bags.source.notes:
        note(args, line)
    return bags
