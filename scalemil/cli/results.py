"""``--out`` for commands whose result is a table."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import Any

from scalemil.cli.destinations import NOT_WRITTEN
from scalemil.cli.printing import show
from scalemil.errors import InputError

# Tables are not written in these, though bags are in some. A .txt file may well hold CSV.
_MISLEADING = tuple({*NOT_WRITTEN, ".zarr", ".arff", ".html"} - {".txt", ".data"})


def add_out(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FILE", help="a .csv or .parquet file (default: standard output)")


def check_table_name(path: str) -> None:
    if path.lower().endswith(_MISLEADING):
        raise InputError(f"Cannot write a table as {path}. End its name in .csv or .parquet.")


def check_out(args: Namespace) -> None:
    from scalemil.io.outputs import check_writable

    if args.out:
        check_table_name(args.out)
        check_writable(args.out, args.overwrite)


def deliver(args: Namespace, batches: Iterable[Any], what: str) -> None:
    """Stream Arrow tables, whose rows are `what`, to ``--out`` or to standard output."""
    from scalemil.io.results import write_csv, write_results

    if args.out:
        n_rows = write_results(batches, args.out, overwrite=args.overwrite)
        show(args, {what: n_rows, "out": args.out}, f"Wrote {n_rows:,} {what} to {args.out}")
    elif args.json:
        print(json.dumps({what: [row for batch in batches for row in batch.to_pylist()]}))
    else:
        write_csv(batches, sys.stdout.buffer)
