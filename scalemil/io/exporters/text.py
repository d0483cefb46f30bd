"""Bags as CSV with a row an instance, and as Weka's relational ARFF. Numbers read back exactly."""

import gzip
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from scalemil.bags.collection import Bags, as_bags
from scalemil.errors import InputError
from scalemil.io.exporters.rows import (
    bag_table,
    blocks_in_order,
    distinct_titles,
    feature_titles,
    label_columns,
)
from scalemil.io.outputs import output_file
from scalemil.io.readers.arff_syntax import quote
from scalemil.io.readers.labels import is_text
from scalemil.io.readers.options import LONGEST_LINE, MOST_TEXT_COLUMNS, check_limit
from scalemil.io.readers.roles import KEPT_PREFIX
from scalemil.io.results import as_arrow, csv_header, keep_as_text

_TEXT_BYTES_A_VALUE = 48


def _widened(values: np.ndarray) -> np.ndarray:
    """Text is read as float64, so narrower floats are written with all the digits of their wide form."""
    wide = {"f": np.float64, "b": np.uint8}.get(values.dtype.kind, values.dtype)
    return np.ascontiguousarray(values.reshape(len(values), -1), wide)


def _number_rows(values: np.ndarray) -> list[bytes]:
    """Each row, with commas between its numbers. orjson spells them three times as fast as Arrow."""
    rows = orjson.dumps(_widened(values), option=orjson.OPT_SERIALIZE_NUMPY).split(b"],[")
    rows[0] = rows[0].removeprefix(b"[[")
    rows[-1] = rows[-1].removesuffix(b"]]")
    return rows


def _csv_cells(column: Any) -> Any:
    cells = keep_as_text(column).cast(pa.string())
    if is_text(column.type):
        cells = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return cells.fill_null("")


def _for_text(data: Any) -> Bags:
    bags = as_bags(data)
    check_limit(bags.source.name, bags.n_features, MOST_TEXT_COLUMNS, "features", "Write a store or Parquet.")
    return bags


def _csv_parts(bags: Bags) -> Iterator[bytes]:
    described = bag_table(bags)
    for number, block in enumerate(blocks_in_order(bags, _TEXT_BYTES_A_VALUE)):
        keys = described.take(block.positions)
        titles = keys.column_names
        cells = [pc.binary_join_element_wise(*map(_csv_cells, keys.columns), ",").take(block.owners)]
        for name in bags.source.instance_columns:
            parts = _widened(bags[block.positions].instance_column(name)).T
            title = name if name in ("coords", "instance_label") else KEPT_PREFIX + name
            titles += [title] if len(parts) == 1 else [f"{title}_{at}" for at in range(len(parts))]
            cells += [_csv_cells(as_arrow(part)) for part in parts]
        if not number:
            yield csv_header(distinct_titles(titles + feature_titles(bags)))
        starts = pc.binary_join_element_wise(*cells, "", ",").cast(pa.binary()).to_numpy()
        pieces = [b"\n"] * (3 * len(starts))
        pieces[0::3], pieces[1::3] = starts.tolist(), _number_rows(block.values)
        yield b"".join(pieces)


def write_csv(bags: Any, path: Any, *, overwrite: bool = False) -> None:
    """Write a row an instance: bag, labels, group, per-instance columns, features. ``.gz`` compresses."""
    bags = _for_text(bags)
    with output_file(path, overwrite) as file:
        packed = str(path).lower().endswith(".gz")
        with gzip.GzipFile("", "wb", 1, file) if packed else nullcontext(file) as stream:
            stream.writelines(_csv_parts(bags))


def _arff_label(column: Any) -> tuple[str, list[str]]:
    """A label's attribute type, and its cells. Whole numbers are classes, and other numbers a quantity."""
    values = column.to_pylist()
    known = sorted(set(values) - {None})
    if pa.types.is_floating(column.type) and any(value % 1 for value in known):
        return "numeric", ["?" if value is None else repr(value) for value in values]
    spelled = {
        value: quote(value) if isinstance(value, str) else str(value).removesuffix(".0") for value in known
    }
    kind = "{" + ",".join(spelled.values()) + "}" if known else "numeric"
    return kind, [spelled.get(value, "?") for value in values]


def write_arff(bags: Any, path: Any, *, overwrite: bool = False) -> None:
    """Write Weka's layout of id, bag and class, which has no place for groups or per-instance columns."""
    bags = _for_text(bags)
    labels = {
        "class" if title == "label" else title.removeprefix("label_"): _arff_label(column)
        for title, column in label_columns(bags).items()
    }
    distinct_titles(["bag_id", "bag", *labels])
    ids = [quote(name) for name in bags.ids.tolist()]
    header = [
        "@relation bags",
        "@attribute bag_id {" + ",".join(ids) + "}",
        "@attribute bag relational",
        *(f"  @attribute {quote(name)} numeric" for name in distinct_titles(feature_titles(bags))),
        "@end bag",
        *(f"@attribute {quote(name)} {kind}" for name, (kind, _) in labels.items()),
        "@data\n",
    ]
    with output_file(path, overwrite) as file:
        file.write(_within_limit("\n".join(header).encode(), "The list of ids"))
        for block in blocks_in_order(bags, _TEXT_BYTES_A_VALUE):
            rows = _number_rows(block.values)
            for at, (start, stop) in zip(
                block.positions.tolist(), pairwise(block.offsets.tolist()), strict=True
            ):
                ending = "".join([f",{cells[at]}" for _, cells in labels.values()])
                line = b'%b,"%b"%b\n' % (ids[at].encode(), b"\\n".join(rows[start:stop]), ending.encode())
                file.write(_within_limit(line, f"Bag {ids[at]}"))


def _within_limit(line: bytes, what: str) -> bytes:
    if len(line) > LONGEST_LINE:
        raise InputError(
            f"{what} needs an ARFF line of over {LONGEST_LINE >> 20} MiB, the limit. Write Parquet."
        )
    return line
