"""Sparse text: a line an instance, with a few leading cells and then ``index:value`` pairs."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from scalemil.bags.block import offsets_of
from scalemil.bags.source import Source
from scalemil.engine import budget
from scalemil.errors import InputError
from scalemil.io.readers.arrays import group_matrix
from scalemil.io.readers.dialect import NUMBER
from scalemil.io.readers.headerless import guess_layout
from scalemil.io.readers.options import MOST_FEATURES, Options, check_width
from scalemil.io.readers.roles import BAG, Names, is_usual
from scalemil.io.readers.text import Stretch, TextFile

_PAIR = r"\d+:[-+.\deE]+"
_PAIRS_AT_END = re.compile(rf'(?:^|[\s,;])"?{_PAIR}"?[\s,;]*(#.*)?$')
_FIRST_PAIR = re.compile(r'[\s,;]"?\d+:[^\s,;:]*(?:[\s,;]|$)')
_NO_DATA = re.compile(r"[\s,;]*($|[#%])")
_BETWEEN = r'[\s,;"]+'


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


def _leading_cells(text: str) -> list[str]:
    """Andrews' files join them with commas or, in MILL's form, with colons; SVMlight writes ``qid:BAG``."""
    cells = re.split(r"[,;\t]" if re.search(r"[,;\t]", text) else r"\s+", text.strip(" ,;\t"))
    cells = cells[0].split(":") if len(cells) == 1 else cells
    return [cell.strip(' "').removeprefix("qid:") for cell in cells]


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


def _bad_pair(file: TextFile, numbers: list[int], tails: list[str]) -> InputError:
    for number, tail in zip(numbers, tails, strict=True):
        for pair in filter(None, re.split(_BETWEEN, tail)):
            index, _, value = pair.partition(":")
            try:
                if 0 <= int(index) <= MOST_FEATURES and np.isfinite(float(value)):
                    continue
            except ValueError:
                pass
            return InputError(
                f"{file.name}, line {number}: {pair[:60]!r} is not index:value with a finite value and an "
                f"index up to {MOST_FEATURES:,}. Correct it."
            )
    return InputError(f"{file.name} has a pair that is not index:value after line {numbers[0]}.")


def _parse(file: TextFile, stretch: Stretch) -> tuple[list[int], list[list[str]], tuple[np.ndarray, ...]]:
    numbers, heads, tails = [], [], []
    for number, line in enumerate(file.decode(stretch).split("\n"), stretch.first):
        if not _NO_DATA.match(line):
            found = _FIRST_PAIR.search(line)
            cut = found.start() if found else len(line)
            numbers.append(number)
            heads.append(_leading_cells(line[:cut]))
            tails.append(line[cut:].partition("#")[0])
    cells = pc.split_pattern_regex(pa.array(tails, pa.large_string()), _BETWEEN)
    pairs = cells.flatten()
    filled = pc.not_equal(pairs, "")
    halves = pc.split_pattern(pairs.filter(filled), ":", max_splits=1)
    try:
        indices = pc.list_element(halves, 0).cast(pa.int32()).to_numpy()
        values = pc.list_element(halves, 1).cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        raise _bad_pair(file, numbers, tails) from None
    if not (np.isfinite(values).all() and (indices >= 0).all() and (indices <= MOST_FEATURES).all()):
        raise _bad_pair(file, numbers, tails)
    counts = np.bincount(cells.value_parent_indices().filter(filled).to_numpy(), minlength=len(tails))
    return numbers, heads, (counts, indices, values)


def _keys(file: TextFile, lines: list[int], heads: list[list[str]], options: Options) -> dict[str, Any]:
    width = len(heads[0])
    for line, cells in zip(lines, heads, strict=True):
        if len(cells) != width:
            raise InputError(
                f"{file.name}, line {line}: {len(cells)} cells stand before the pairs, "
                f"but {width} in line {lines[0]}."
            )
    # One more column stands for the features.
    names = Names([str(at + 1) for at in range(width + 1)], file.name)
    if options.bag is None and width == 3 and len({cells[0] for cells in heads}) == len(heads):
        options = replace(options, bag=2, label=3 if options.label is None else options.label)
    else:
        rows = ([*cells, f"{at}.5"] for at, cells in enumerate(heads))
        options = guess_layout(rows, names, options, ".")
    leading = Names(names.all[:-1], file.name)
    chosen = [
        leading.one(options.bag, "--bag"),
        leading.one(options.label, "--label", needed=options.labels is None),
    ]
    return {name: [cells[int(name) - 1] for cells in heads] for name in chosen if name}


def read_sparse_text(file: TextFile, options: Options) -> Source:
    lines, heads, parts, held = [], [], [], 0
    for stretch in file.stretches(2**21, skip=_n_titles(file)):
        numbers, cells, arrays = _parse(file, stretch)
        lines += numbers
        heads += cells
        parts.append(arrays)
        held += sum(array.nbytes for array in arrays)
        budget.require(2 * held, f"Reading {file.name}", "split the file and convert the parts with --append")
    counts, indices, values = map(np.concatenate, zip(*parts, strict=True))
    del parts
    first = 0 if options.zero_based else int(indices.min(initial=1))
    width = int(indices.max(initial=0)) + 1 - first
    if options.n_features is not None and options.n_features < width:
        raise InputError(f"{file.name} has {width:,} features, more than --n-features {options.n_features}.")
    check_width(file.name, width := options.n_features or width)
    matrix = scipy.sparse.csr_array((values, indices - first, offsets_of(counts)), shape=(len(counts), width))
    matrix.sum_duplicates()
    if (repeats := np.diff(matrix.indptr) < counts).any():
        raise InputError(
            f"{file.name}, line {lines[int(repeats.argmax())]}: an index comes twice. Correct it."
        )
    keys = _keys(file, lines, heads, options)
    source = group_matrix(matrix, keys, options, file.name, decimal=".", lines=np.array(lines))
    source.checked = True
    source.notes = [f"{source.notes[0]}; features = {width:,} by index:value, counted from {first}"]
    return source
