"""Long tables in text files.

Arrow parses stretches of lines in parallel, with every column's type pinned. A stretch that it refuses is
read again cell by cell, which forgives what spreadsheets add and names the line of whatever is wrong.
"""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import takewhile
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from scalemil.bags.source import Source
from scalemil.engine import budget
from scalemil.engine.progress import progress_bar
from scalemil.errors import InputError
from scalemil.io.readers.dialect import NUMBER, Dialect, is_comment, sniff, split_lines
from scalemil.io.readers.grouping import Grouper, Runs, find_runs
from scalemil.io.readers.headerless import guess_layout
from scalemil.io.readers.labels import MISSING
from scalemil.io.readers.options import Options, check_width
from scalemil.io.readers.roles import BAG, Names, Roles, assign_roles, is_usual
from scalemil.io.readers.tables import Piece, refuse_hidden_label, spool_pieces, to_column, to_matrix
from scalemil.io.readers.text import Stretch, TextFile

T = TypeVar("T")

_STRETCH_BYTES = 2 * 2**20
_ROWS_A_STRETCH = 256
_LAYOUT_BYTES = 64 * 2**20
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}' \u00a0\u202f]\d{{3}})+(\{mark}\d*)?")
    for mark, other in (".,", ",.")
}


def parse_number(cell: str, decimal: str) -> float:
    """Raises ValueError unless `cell` is a number with this decimal mark."""
    cell = cell.replace("−", "-")
    if _GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^\d+\-{decimal}]", "", cell)
    if "_" in cell or ("." if decimal == "," else ",") in cell:
        raise ValueError(cell)
    return float(cell.replace(",", "."))


def in_parallel(
    function: Callable[[Stretch], T], file: TextFile, stretches: Iterable[Stretch]
) -> Iterator[T]:
    """Results in order. Text can only be read from its start, so this is a pipeline and not a Dask graph."""
    threads = budget.threads_for(8 * _STRETCH_BYTES, f"Parsing {file.name}")
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(threads) as pool, progress_bar("Parsing", file.size, "bytes") as advance:
        for stretch in stretches:
            budget.require(8 * len(stretch.data), f"Parsing {file.name}") if len(
                stretch.data
            ) > 2**24 else None
            pending.append(pool.submit(function, stretch))
            advance(len(stretch.data))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class Parser:
    """Turns a stretch into a table of the columns that have a role, and the line of each row."""

    def __init__(self, file: TextFile, dialect: Dialect, roles: Roles) -> None:
        self.file, self.dialect, self.roles = file, dialect, roles
        self.place = {name: at for at, name in enumerate(dialect.names)}
        self.types = dict.fromkeys(roles.per_instance, pa.float64())
        for name, *others in roles.columns.values():
            cells = [row[self.place[name]] for row in dialect.rows if len(row) > self.place[name]]
            if not others and any(
                cell.lower() not in MISSING and not NUMBER.fullmatch(cell) for cell in cells
            ):
                self.types[name] = pa.string()
        self.types |= dict.fromkeys(roles.keys, pa.string())
        checked = self.types | dict.fromkeys(dialect.blank, pa.null())
        self._options = {
            "read_options": pyarrow.csv.ReadOptions(
                column_names=dialect.names, use_threads=False, block_size=2**30
            ),
            "parse_options": pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=True),
            "convert_options": pyarrow.csv.ConvertOptions(
                column_types=checked,
                include_columns=list(checked),
                null_values=[""],
                decimal_point=dialect.decimal,
            ),
        }

    def stretches(self) -> Iterator[Stretch]:
        # Arrow's work for each column of a stretch must stay small beside the parsing.
        size = min(max(_STRETCH_BYTES, _ROWS_A_STRETCH * 10 * len(self.dialect.names)), 8 * _STRETCH_BYTES)
        return self.file.stretches(size, skip=self.dialect.skip, quoted=True)

    def __call__(self, stretch: Stretch) -> Piece:
        parsed = self._quickly(stretch)
        piece = self._piece(*parsed) if parsed else None
        if piece is None or not np.isfinite(piece.values).all() or self._is_untidy(piece.runs):
            piece = self._piece(*self._carefully(stretch))
        return piece

    def _piece(self, table: Any, lines: np.ndarray) -> Piece:
        roles, origin = self.roles, self.file.name
        runs = find_runs(table, roles, lines)
        # An apostrophe before = + - @ is how a spreadsheet keeps text from being a formula.
        tidy = [
            pc.replace_substring_regex(pc.utf8_trim_whitespace(column), r"^'([=+\-@])", r"\1")
            for column in runs.keys.columns
        ]
        return Piece(
            replace(runs, keys=pa.table(tidy, runs.keys.column_names)),
            to_matrix(table.select(roles.features), np.dtype(float), origin) if roles.features else lines[:0],
            {role: to_column(table.select(parts), origin) for role, parts in roles.columns.items()},
        )

    def _is_untidy(self, runs: Runs) -> bool:
        """Blank rows and comments can pass for text, as can quotes after a space."""
        return any(
            pc.any(pc.match_substring_regex(column, '^($|["#%])')).as_py() for column in runs.keys.columns[:1]
        ) or any(pc.any(pc.starts_with(column, '"')).as_py() for column in runs.keys.columns[1:])

    def _quickly(self, stretch: Stretch) -> tuple[Any, np.ndarray] | None:
        data = stretch.data
        if (
            self.dialect.delimiter == " "
            and b'"' not in data
            and re.search(rb"\t|  |^ | $", data[: 2**16], re.M)
        ):
            data = b"\n".join(b" ".join(line.split()) for line in data.split(b"\n"))
        try:
            table = pyarrow.csv.read_csv(pa.BufferReader(data), **self._options)
        except pa.ArrowInvalid:
            return None
        lines = stretch.lines
        if len(table) != len(lines):
            lines = lines[[bool(line) for line in data.split(b"\n")[:-1]]]
        return (table, lines) if len(table) == len(lines) else None

    def _carefully(self, stretch: Stretch) -> tuple[Any, np.ndarray]:
        names, numbers, rows, lines = self.dialect.names, stretch.lines, [], []
        needed = 1 + max(self.place[name] for name in names if name not in self.dialect.blank)
        try:
            for before, cells in split_lines(self.file.decode(stretch).split("\n"), self.dialect.delimiter):
                # Files that were joined end to end repeat their header.
                if (
                    not any(cells)
                    or is_comment(cells, len(names))
                    or (self.dialect.n_named and cells == names)
                ):
                    continue
                lines.append(int(numbers[before]))
                stray = any(cells[len(names) :]) or any(
                    cells[self.place[name]] for name in self.dialect.blank if self.place[name] < len(cells)
                )
                if len(cells) < needed or stray:
                    raise InputError(
                        f"{self.file.name}, line {lines[-1]}: there are {len(cells)} cells, starting with "
                        f"{cells[0][:40]!r}, but the table has {needed} columns. Correct or remove the line."
                    )
                rows.append([self._cell(cells, name, lines[-1]) for name in self.types])
        except csv.Error as error:
            place = f"{self.file.name}, after line {lines[-1] if lines else stretch.first}"
            raise InputError(f"{place}: {error}. Is a quote left open?") from None
        columns = zip(*rows, strict=True) if rows else [()] * len(self.types)
        arrays = [pa.array(cells, kind) for cells, kind in zip(columns, self.types.values(), strict=True)]
        return pa.table(arrays, list(self.types)), np.array(lines, np.int64)

    def _cell(self, cells: list[str], name: str, line: int) -> Any:
        cell = cells[self.place[name]]
        if self.types[name] == pa.string():
            return cell
        try:
            number = parse_number(cell, self.dialect.decimal)
            if number - number == 0:
                return number
        except ValueError:
            number = None
        if cell.lower() in ("true", "false"):
            return float(cell.lower() == "true")
        gap = number is not None or cell.lower() in MISSING
        if gap and name not in self.roles.features:
            return np.nan
        remedy = "Fill in the value, or remove the row." if gap else f"Correct it, or pass --ignore {name!r}."
        if not gap and NUMBER.fullmatch(cell):
            remedy = f"The decimal mark was taken to be {self.dialect.decimal!r}; --decimal changes that."
        bag = f" of bag {cells[self.place[self.roles.bag]]!r}" if self.roles.bag else ""
        raise InputError(
            f"{self.file.name}, line {line}: feature {name!r}{bag} is {repr(cell[:60]) if cell else 'empty'}, "
            f"not a {'finite ' if number is not None else ''}number. {remedy}"
        )


def _leading_rows(file: TextFile, dialect: Dialect) -> Iterator[list[str]]:
    size = 0

    def within_reach(line: str) -> bool:
        nonlocal size
        size += len(line)
        return size < _LAYOUT_BYTES

    lines = takewhile(within_reach, (line for _, line in file.lines(dialect.skip)))
    kept = [at for at, name in enumerate(dialect.names) if name not in dialect.blank]
    try:
        for _, cells in split_lines(lines, dialect.delimiter):
            if len(cells) > kept[-1] and any(cells) and not is_comment(cells, len(dialect.names)):
                yield [cells[at] for at in kept] if dialect.blank else cells
    except csv.Error:
        return  # The parser reports it, with the line.


def read_delimited(file: TextFile, options: Options, dialect: Dialect | None = None) -> Source:
    dialect = dialect or sniff(file, options)
    names = Names([name for name in dialect.names if name not in dialect.blank], file.name)
    chosen = options
    if not dialect.n_named:
        chosen = guess_layout(_leading_rows(file, dialect), names, options, dialect.decimal)
    elif (
        dialect.n_named == 1
        and options.bag is None
        and not is_usual(names.all[0], BAG)
        and names.all[1:2] == ["2"]
    ):
        chosen = replace(options, bag=names.all[0])
    roles = assign_roles(names, chosen)
    check_width(file.name, len(roles.features))
    parser = Parser(file, dialect, roles)
    pieces = in_parallel(parser, file, parser.stretches())
    source = spool_pieces(pieces, Grouper(roles, file.name, dialect.decimal), options)
    source.checked = True
    refuse_hidden_label(source, chosen)
    if (
        dialect.n_named <= len(roles.keys) + len(roles.columns) + len(roles.left_out)
        and roles.features[-1].isdigit()
    ):
        source.feature_names = None
    remarks = {
        "no header, so columns are numbered from 1": not dialect.n_named,
        f"skipped {dialect.titles} lines of titles or comments": dialect.titles,
        "the decimal mark is a comma": dialect.decimal == ",",
    }
    source.notes = [*source.notes, *(f"{file.name}: {text}" for text, applies in remarks.items() if applies)]
    return source
