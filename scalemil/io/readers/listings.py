"""Layouts with one value a line: a folder of three files, and the listing of the real-valued benchmarks."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalemil.bags.source import PackedSource, Source
from scalemil.engine import budget
from scalemil.errors import InputError
from scalemil.io.readers.arrays import group_matrix
from scalemil.io.readers.dialect import Dialect, sniff
from scalemil.io.readers.options import Options, check_width
from scalemil.io.readers.parser import STRETCH_BYTES, Parser, in_parallel
from scalemil.io.readers.roles import Names, Roles
from scalemil.io.readers.text import Stretch, TextFile, inner_suffix

_COMMENT = re.compile(b"#.*")
_DIMENSIONS = re.compile(r"\s*#\s*number of dimensions", re.IGNORECASE)


def _numbers(file: TextFile, dialect: Dialect, stretches: Iterable[Stretch]) -> np.ndarray:
    """A table that has only numbers."""
    parser = Parser(file, dialect, Roles(None, [], None, Names(dialect.filled, file.name).all))
    parts, held = [], 0
    for cells in in_parallel(parser.cells, file, stretches):
        parts.append(cells.numbers)
        held += cells.numbers.nbytes
        budget.require(2 * held, f"Reading {file.name}", "use a long table")
    return np.concatenate(parts)


def is_value_listing(file: TextFile) -> bool:
    return any(map(_DIMENSIONS.match, file.head[:20]))


def read_value_listing(file: TextFile) -> Source:
    """The numbers of features and of bags; then each bag's size, instances and label."""
    stretches = (replace(each, data=_COMMENT.sub(b"", each.data)) for each in file.stretches(STRETCH_BYTES))
    values = _numbers(file, Dialect(";", ".", 0, ["value"], rows=[["0"]]), stretches).ravel()

    def count(at: int, what: str) -> int:
        if at >= len(values) or not 0 <= values[at] <= len(values) or values[at] % 1:
            lines = (f"line {number}" for number, line in file.lines() if line.strip()[:1] not in ("", "#"))
            place = next(islice(lines, at, None), "at its end")
            raise InputError(f"{file.name}, {place}: expected {what}. Is a value missing or extra before?")
        return int(values[at])

    width, at = count(0, "the number of features"), 2
    check_width(file.name, width)
    bags, labels = [], []
    for number in range(count(1, "the number of bags")):
        stop = at + 1 + width * count(at, f"the size of bag {number}")
        if stop >= len(values):
            raise InputError(f"{file.name} ends inside bag {number}. Is the file whole?")
        bags.append(values[at + 1 : stop].reshape(-1, width))
        labels.append(values[stop])
        at = stop + 1
    if at < len(values) or not bags:
        raise InputError(f"{file.name} does not end after the {len(bags)} bags that it announces.")
    source = PackedSource(np.concatenate(bags), np.array([len(bag) for bag in bags]))
    source.name, source.labels = file.name, np.array(labels)
    source.notes = [f"{file.name}: a value a line, instance by instance; label = the value after each bag"]
    return source


def _column(file: TextFile) -> Any:
    texts = pa.array(map(file.decode, file.stretches(STRETCH_BYTES)), pa.large_string())
    cells = pc.utf8_trim(pc.split_pattern(texts, "\n").flatten(), ' \t",;')
    return cells.filter(pc.not_equal(cells, ""))


def read_three_files(folder: Path, options: Options) -> Source | None:
    """A matrix with a column or a row an instance, and two files with a bag id and a label for each."""
    paths = [path for path in sorted(folder.iterdir()) if inner_suffix(path) in (".csv", ".tsv", ".txt")]
    files = [TextFile(path, options.encoding) for path in paths if not path.name.startswith(".")]
    if len(files) != 3:
        return None
    wide = [file for file in files if any(re.search(r"\S[\s,;]+\S", line) for line in file.head)]
    if len(wide) != 1:
        return None
    columns = {file.path.name: _column(file) for file in files if file is not wide[0]}
    # There are more bags than classes; if not, the names must tell.
    bag, label = sorted(columns, key=lambda name: (-len(columns[name].unique()), "label" in name.lower()))
    dialect = sniff(wide[0], options)
    values = _numbers(wide[0], dialect, wide[0].stretches(STRETCH_BYTES, skip=dialect.skip))
    transposed = values.shape[1] == len(columns[bag])
    keys = {bag: columns[bag]} | ({} if options.label is False else {label: columns[label]})
    lines = np.arange(1, len(columns[bag]) + 1)
    source = group_matrix(
        values.T if transposed else values, keys, options, str(folder), decimal=".", lines=lines
    )
    layout = "column" if transposed else "row"
    source.notes = [f"{source.notes[0]}; features = {wide[0].path.name!r}, with a {layout} an instance"]
    return source
