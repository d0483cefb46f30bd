"""Results go to standard output, and everything else to standard error."""

import json
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any


def note(args: Namespace, text: str) -> None:
    if not args.quiet:
        print(text, file=sys.stderr)


def show(args: Namespace, result: Mapping[str, Any], text: str) -> None:
    """Print `result` if JSON was asked for, and otherwise `text`."""
    print(json.dumps(result, indent=2) if args.json else text)


def table(rows: Sequence[Sequence[Any]]) -> str:
    cells = [[f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
