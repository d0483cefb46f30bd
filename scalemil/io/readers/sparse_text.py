"""Sparse text: a line an instance, with a few leading cells and then ``index:value`` pairs."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalemil.bags.block import offsets_of
from scalemil.bags.source import Source
from scalemil.engine import budget
from scalemil.errors import InputError
from scalemil.io.readers.arrays import group_matrix
from scalemil.io.readers.dialect import NUMBER
from scalemil.io.readers.headerless import ROWS_SEEN, guess_layout
from scalemil.io.readers.options import MOST_FEATURES, Options, check_width
from scalemil.io.readers.parser import STRETCH_BYTES, in_parallel, parse_number, text_cells
from scalemil.io.readers.roles import BAG, Names, is_usual
from scalemil.io.readers.tables import list_lengths
from scalemil.io.readers.text import Stretch, TextFile
from scalemil.kernels.parsing import parse_pairs

_PAIR = r"\d+:[-+.\deE]+"
_PAIRS_AT_END = re.compile(rf'(?:^|[\s,;])"?{_PAIR}"?[\s,;]*(#.*)?$')
_FIRST_PAIR = re.compile(r'[\s,;]"?\d+:[^\s,;:]*(?:[\s,;]|$)')
_NO_DATA = re.compile(r"[\s,;]*($|[#%])")
_CELL = re.compile(rb'[^ \t\n,;"#]+')


def is_sparse_text(file: TextFile) -> bool:
    lines = [line for line in file.head[:50] if not _NO_DATA.match(line)]
    paired = [line for line in lines if _PAIRS_AT_END.search(line[-200:]) and _FIRST_PAIR.search(line)]
    # A time of day looks like a pair, but stands under a header.
    if not paired or (
        paired[0] is not lines[0] and any(is_usual(cell, BAG) for cell in _leading_cells(lines[0]))
    ):
        return False
    return 2 * len(paired) > len(lines) and (
        len(paired) == len(lines) or any(line.count(":") > 1 for line in paired)
    )


def _split_heads(heads: Any) -> tuple[np.ndarray, Any]:
    """How many cells stand before each row's pairs, and all those cells.

    Andrews' files join them with commas or, in MILL's form, with colons; SVMlight writes ``qid:BAG``.
    """
    heads = pc.utf8_trim(heads, " ,;\t")
    mark = next((mark for mark in ",;\t " if mark in heads[0].as_py()), ":")
    rows = pc.ascii_split_whitespace(heads) if mark == " " else pc.split_pattern(heads, mark)
    return list_lengths(rows), pc.replace_substring(pc.utf8_trim(rows.flatten(), ' "'), "qid:", "")


def _leading_cells(text: str) -> list[str]:
    return _split_heads(pa.array([text]))[1].to_pylist()


def _n_titles(file: TextFile) -> int:
    """The lines before the first that could be an instance, even one that is all zeros."""
    paired = next(found for found in map(_FIRST_PAIR.search, file.head) if found)
    width = len(_leading_cells(paired.string[: paired.start()]))
    return next(
        at
        for at, line in enumerate(file.head)
        if line is paired.string
        or (len(cells := _leading_cells(line)) == width and any(map(NUMBER.fullmatch, cells)))
    )


def _unusual_pair(file: TextFile, stretch: Stretch, at: int) -> tuple[int, float]:
    """A pair that the kernel has left, such as one with a subnormal value; or the error that it is."""
    pair = _CELL.findall(stretch.data, at, at + 1000)[0].decode(errors="replace")
    index, _, value = pair.partition(":")
    with suppress(ValueError):
        if 0 <= int(index) <= MOST_FEATURES and np.isfinite(number := parse_number(value, ".")):
            return int(index), number
    raise _bad_pair(file, stretch.first + stretch.data.count(b"\n", 0, at), pair)


def _bad_pair(file: TextFile, line: int, pair: str) -> InputError:
    return InputError(
        f"{file.name}, line {line}: {pair[:60]!r} is not index:value with a finite value and an "
        f"index up to {MOST_FEATURES:,}. Correct it."
    )


def _parse(file: TextFile, stretch: Stretch) -> tuple[Any, ...]:
    """For each row its line, leading text and number of pairs; for each pair its index and value."""
    data = np.frombuffer(stretch.data, np.uint8)
    text, lines = np.empty_like(data), np.empty(stretch.n_lines, np.int64)
    ends, edges = np.zeros((2, stretch.n_lines + 1), np.int64)
    indices, bits = np.empty(len(data) // 2, np.int32), np.empty(len(data) // 2, np.uint64)
    n_rows = parse_pairs(data, text, ends, lines, edges, indices, bits)
    lines, edges = stretch.first + lines[:n_rows], edges[: n_rows + 1]
    indices, values = indices[: edges[-1]].copy(), bits[: edges[-1]].view(np.float64).copy()
    for at in np.flatnonzero(indices < 0):
        indices[at], values[at] = _unusual_pair(file, stretch, int(bits[at]))
    if indices.max(initial=0) > MOST_FEATURES:
        at = indices.argmax()
        raise _bad_pair(file, lines[edges.searchsorted(at, "right") - 1], f"{indices[at]}:{values[at]:g}")
    if (heads := text_cells(text[: ends[n_rows]].copy(), ends, n_rows)) is None:
        file.decode(stretch)  # Raises the error, with its line.
    return lines, heads, np.diff(edges), indices, values


def _keys(file: TextFile, lines: np.ndarray, heads: Any, options: Options) -> dict[str, Any]:
    widths, cells = _split_heads(heads)
    width = int(widths[0])
    if at := int((widths != width).argmax()):
        raise InputError(
            f"{file.name}, line {lines[at]}: {widths[at]} cells stand before the pairs, "
            f"but {width} in line {lines[0]}."
        )
    columns = {str(at + 1): cells.take(np.arange(at, len(cells), width)) for at in range(width)}
    svmlight = width == 2 and "qid:" in heads[0].as_py()
    if options.bag is None and (svmlight or (width == 3 and len(columns["1"].unique()) == len(heads))):
        usual = 1 if svmlight else 3
        options = replace(options, bag=2, label=usual if options.label is None else options.label)
    elif options.bag is None or options.label is None:
        seen = {name: column[:ROWS_SEEN].to_pylist() for name, column in columns.items()}
        # One more column stands for the features.
        seen[str(width + 1)] = [f"{at}.5" for at in range(len(seen["1"]))]
        options = guess_layout(seen, Names(list(seen), file.name), options, ".")
    names = Names(list(columns), file.name)
    label = names.one(options.label, "--label", needed=options.labels is None)
    return {name: columns[name] for name in (names.one(options.bag, "--bag"), label) if name}


def read_sparse_text(file: TextFile, options: Options) -> Source:
    import scipy.sparse  # Every text file is shown to this module, and few need SciPy.

    parts, held = [], 0
    for part in in_parallel(partial(_parse, file), file, file.stretches(STRETCH_BYTES, skip=_n_titles(file))):
        parts.append(part)
        held += sum(array.nbytes for array in part)
        budget.require(2 * held, f"Reading {file.name}", "split the file and convert the parts with --append")
    lines, heads, counts, indices, values = (
        np.concatenate(each) if isinstance(each[0], np.ndarray) else pa.concat_arrays(each)
        for each in zip(*parts, strict=True)
    )
    del parts
    first = 0 if options.zero_based else int(indices.min(initial=1))
    width = int(indices.max(initial=0)) + 1 - first
    if options.n_features is not None and options.n_features < width:
        raise InputError(f"{file.name} has {width:,} features, more than --n-features {options.n_features}.")
    check_width(file.name, width := options.n_features or width)
    indices -= first
    # SciPy would widen the indices to the type of the offsets.
    edges = offsets_of(counts).astype(np.int32 if len(values) < 2**31 else np.int64)
    matrix = scipy.sparse.csr_array((values, indices, edges), shape=(len(counts), width))
    matrix.sum_duplicates()
    if (repeats := np.diff(matrix.indptr) < counts).any():
        raise InputError(
            f"{file.name}, line {lines[int(repeats.argmax())]}: an index comes twice. Correct it."
        )
    keys = _keys(file, lines, heads, options)
    source = group_matrix(matrix, keys, options, file.name, decimal=".", lines=lines)
    source.checked = True
    source.notes = [f"{source.notes[0]}; features = {width:,} by index:value, counted from {first}"]
    return source
