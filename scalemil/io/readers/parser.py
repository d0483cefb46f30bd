"""Stretches of a text table as pieces.

A compiled kernel parses plain rows. A stretch that it refuses is read again cell by cell, which forgives
what spreadsheets add and names the line of whatever is wrong.
"""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalemil.engine import budget
from scalemil.engine.progress import progress_bar
from scalemil.errors import InputError
from scalemil.io.readers.dialect import NUMBER, Dialect, is_comment, split_lines
from scalemil.io.readers.grouping import find_runs
from scalemil.io.readers.labels import MISSING
from scalemil.io.readers.roles import Roles
from scalemil.io.readers.tables import Piece
from scalemil.io.readers.text import Stretch, TextFile
from scalemil.kernels.parsing import EMPTY, SKIP, TEXT, parse_lines

STRETCH_BYTES = 2 * 2**20
# Text, its copies, and a double for as few as two characters.
_MEMORY_A_BYTE = 12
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


def _items(cell: str) -> list[str]:
    return cell.strip("[]").replace(",", " ").split()


def in_parallel(
    function: Callable[[Stretch], Piece], file: TextFile, stretches: Iterable[Stretch]
) -> Iterator[Piece]:
    """Pieces in order. Text can only be read from its start, so this is a pipeline and not a Dask graph."""
    job = f"Parsing {file.name}"
    threads = budget.threads_for(_MEMORY_A_BYTE * STRETCH_BYTES, job)
    pending: deque[Future[Piece]] = deque()
    with ThreadPoolExecutor(threads) as pool, progress_bar("Parsing", file.size, "bytes") as advance:
        for stretch in stretches:
            long = len(stretch.data) > 4 * STRETCH_BYTES
            while len(pending) > (0 if long else threads + 1):
                yield pending.popleft().result()
            if long:
                budget.require(_MEMORY_A_BYTE * len(stretch.data), job)
            pending.append(pool.submit(function, stretch))
            advance(len(stretch.data))
        while pending:
            yield pending.popleft().result()


class Parser:
    """Reads the columns that have a role: keys and words as text, and the rest as numbers."""

    def __init__(self, file: TextFile, dialect: Dialect, roles: Roles) -> None:
        self.file, self.dialect, self.roles = file, dialect, roles
        self.place = {name: at for at, name in enumerate(dialect.names)}
        words = [name for name, *others in roles.columns.values() if not others and self._holds_words(name)]
        self.texts = sorted({*roles.keys, *words}, key=self.place.__getitem__)
        self.lists = [name for name in roles.features if name in dialect.lists]
        if self.lists and len(roles.features) > 1:
            raise InputError(f"In {file.name}, --features takes one column of lists, or columns of numbers.")
        self.numbers = [name for name in roles.per_instance if name not in self.texts]
        slots = dict.fromkeys(dialect.blank, EMPTY) | dict.fromkeys(self.texts, TEXT)
        self._slots = slots | {name: at for at, name in enumerate(self.numbers)}
        self._slot_array = np.array([self._slots.get(name, SKIP) for name in dialect.names])
        if both := [
            name
            for name in roles.per_instance
            if name in roles.keys or (name in words and name in roles.features)
        ]:
            raise InputError(f"Column {both[0]!r} of {file.name} is given two roles. Choose one.")

    def _holds_words(self, name: str) -> bool:
        cells = [row[self.place[name]] for row in self.dialect.rows if len(row) > self.place[name]]
        return any(cell.lower() not in MISSING and not NUMBER.fullmatch(cell) for cell in cells)

    def stretches(self) -> Iterator[Stretch]:
        return self.file.stretches(STRETCH_BYTES, skip=self.dialect.skip, quoted=True)

    def __call__(self, stretch: Stretch) -> Piece:
        if self.lists:
            return self._with_lists(stretch)
        if parsed := self._quickly(stretch):
            piece = self._piece(*parsed)
            # With no number to stumble on, a blank row or a comment passes for text.
            if self.numbers or not pc.any(pc.match_substring_regex(piece.runs.keys[0], "^($|[#%])")).as_py():
                return piece
        return self._piece(*self._carefully(self._rows(stretch)))

    def _with_lists(self, stretch: Stretch) -> Piece:
        name, rows = self.lists[0], list(self._rows(stretch))
        at = self.place[name]
        width, values = len(_items(self.dialect.rows[0][at])), []
        for line, cells in rows:
            items, cells[at] = _items(cells[at]), "0"
            if len(items) != width:
                raise InputError(
                    f"{self.file.name}, line {line}: {name!r} has {len(items)} values, but {width} at first."
                )
            values.append(np.array([self._number(item, cells, name, line) for item in items]))
        return replace(self._piece(*self._carefully(rows)), values=np.reshape(values, (len(rows), width)))

    def _piece(self, numbers: np.ndarray, texts: list[Any], lines: np.ndarray) -> Piece:
        table = pa.table(texts, self.texts)
        runs = find_runs(table, self.roles, lines)
        # An apostrophe before = + - @ is how a spreadsheet keeps text from being a formula.
        tidy = [
            pc.replace_substring_regex(pc.utf8_trim_whitespace(column), r"^'([=+\-@])", r"\1")
            for column in runs.keys.columns
        ]
        columns = {}
        for role, names in self.roles.columns.items():
            if names[0] in self.texts:
                columns[role] = pc.utf8_trim_whitespace(table[names[0]]).to_numpy().astype(str)
            else:
                slots = [self._slots[name] for name in names]
                columns[role] = numbers[:, slots if len(slots) > 1 else slots[0]]
        keys = pa.table(tidy, runs.keys.column_names)
        return Piece(replace(runs, keys=keys), numbers[:, : len(self.roles.features)], columns)

    def _quickly(self, stretch: Stretch) -> tuple[np.ndarray, list[Any], np.ndarray] | None:
        data, n_texts = np.frombuffer(stretch.data, np.uint8), len(self.texts)
        # Blank lines must not claim a wide row each.
        height = min(stretch.n_lines, len(data) // len(self._slot_array) + 1)
        numbers, text = np.empty((height, len(self.numbers))), np.empty(len(data), np.uint8)
        ends, lines = np.zeros(height * n_texts + 1, np.int64), np.empty(height, np.int64)
        marks = ord(self.dialect.delimiter), ord(self.dialect.decimal)
        n_rows = parse_lines(data, *marks, self._slot_array, numbers.view(np.uint64), text, ends, lines)
        if n_rows < 0:
            return None
        cells = pa.LargeStringArray.from_buffers(n_rows * n_texts, pa.py_buffer(ends), pa.py_buffer(text))
        try:
            cells.validate(full=True)
        except pa.ArrowInvalid:
            return None
        texts = [cells.take(np.arange(at, len(cells), n_texts)) for at in range(n_texts)]
        return numbers[:n_rows], texts, stretch.lines[lines[:n_rows]]

    def _rows(self, stretch: Stretch) -> Iterator[tuple[int, list[str]]]:
        names, lines, line = self.dialect.names, stretch.lines, stretch.first
        blank = [self.place[name] for name in self.dialect.blank]
        needed = 1 + max(set(range(len(names))) - set(blank))
        try:
            for before, cells in split_lines(
                self.file.decode(stretch).split("\n")[:-1], self.dialect.delimiter
            ):
                line = int(lines[before])
                if not any(cells) or is_comment(cells, len(names)):
                    continue
                if (
                    len(cells) < needed
                    or any(cells[needed:])
                    or any(cells[at] for at in blank if at < needed)
                ):
                    raise InputError(
                        f"{self.file.name}, line {line}: there are {len(cells)} cells, starting with "
                        f"{cells[0][:40]!r}, but the table has {needed} columns. Correct or remove the line."
                    )
                if any(
                    cell.count(self.dialect.delimiter) >= needed - 1
                    for cell in cells
                    if "\n" in cell and cell[0] != "["
                ):
                    raise InputError(f"{self.file.name}, line {line}: a quote is left open. Close it.")
                # Files that were joined end to end repeat their header.
                if not self.dialect.n_named or sum(map(str.__eq__, cells, names)) < max(
                    self.dialect.n_named - 1, 2
                ):
                    yield line, cells
        except csv.Error as error:
            raise InputError(f"{self.file.name}, after line {line}: {error}. Is a quote left open?") from None

    def _carefully(self, rows: Iterable[tuple[int, list[str]]]) -> tuple[np.ndarray, list[Any], np.ndarray]:
        lines, numbers, texts = [], [], []
        for line, cells in rows:
            lines.append(line)
            numbers.append(
                np.array([self._number(cells[self.place[name]], cells, name, line) for name in self.numbers])
            )
            texts.append([cells[self.place[name]] for name in self.texts])
        columns = [pa.array([row[at] for row in texts], pa.large_string()) for at in range(len(self.texts))]
        return np.reshape(numbers, (len(lines), len(self.numbers))), columns, np.array(lines, np.int64)

    def _number(self, cell: str, cells: list[str], name: str, line: int) -> float:
        try:
            number = parse_number(cell, self.dialect.decimal)
            if number - number == 0:
                return number
        except ValueError:
            number = None
        if cell.lower() in ("true", "false"):
            return float(cell.lower() == "true")
        gap = number is not None or cell.lower() in MISSING
        if gap and self._slots[name] >= len(self.roles.features):
            return np.nan
        remedy = "Fill in the value, or remove the row." if gap else f"Correct it, or pass --ignore {name!r}."
        if not gap and NUMBER.fullmatch(cell):
            remedy = f"The decimal mark was taken to be {self.dialect.decimal!r}; --decimal changes that."
        shown = repr(cell[:60]) if cell else "empty"
        bag = f" of bag {cells[self.place[self.roles.bag]]!r}" if self.roles.bag else ""
        raise InputError(
            f"{self.file.name}, line {line}: feature {name!r}{bag} is {shown}, "
            f"not a {'finite ' if number is not None else ''}number. {remedy}"
        )
