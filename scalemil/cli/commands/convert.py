"""Copy bags from any supported source into a store."""

from argparse import ArgumentParser, Namespace

import scalemil as sm
from scalemil.cli.inputs import add_data, open_data
from scalemil.cli.printing import show


def add_arguments(parser: ArgumentParser) -> None:
    add_data(parser, "SRC")
    parser.add_argument("destination", metavar="DST", help="the store to write")


def run(args: Namespace) -> None:
    written = open_data(args).to_zarr(args.destination, overwrite=args.overwrite)
    show(args, sm.summarize(written), f"Wrote {len(written):,} bags to {args.destination}")
