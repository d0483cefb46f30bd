"""Bags as CSV with a row an instance, and as Weka's relational ARFF. Numbers read back exactly."""

import gzip
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from scalemil.bags.collection import Bags, as_bags
from scalemil.errors import InputError
from scalemil.io import results
from scalemil.io.exporters.rows import (
    bag_table,
    blocks_in_order,
    distinct_titles,
    feature_titles,
    label_columns,
)
from scalemil.io.outputs import output_file
from scalemil.io.readers.arff_syntax import quote
from scalemil.io.readers.options import LONGEST_LINE, MOST_TEXT_COLUMNS, check_limit
from scalemil.io.readers.roles import KEPT_PREFIX

_TEXT_BYTES_A_VALUE = 48


def _columns(values: np.ndarray) -> list[np.ndarray]:
    """Text is read as float64, so narrower floats are written with all the digits of their wide form."""
    wide = {"f": np.float64, "b": np.uint8}.get(values.dtype.kind)
    return list(np.ascontiguousarray(values.reshape(len(values), -1).T, wide))


def _for_text(data: Any) -> Bags:
    bags = as_bags(data)
    check_limit(bags.source.name, bags.n_features, MOST_TEXT_COLUMNS, "features", "Write a store or Parquet.")
    return bags


def _csv_tables(bags: Bags) -> Iterator[Any]:
    described = bag_table(bags)
    for block in blocks_in_order(bags, _TEXT_BYTES_A_VALUE):
        keys = described.take(block.positions[block.owners])
        titles, columns = keys.column_names, keys.columns
        for name in bags.source.instance_columns:
            parts = _columns(bags[block.positions].instance_column(name))
            title = name if name in ("coords", "instance_label") else KEPT_PREFIX + name
            titles += [title] if len(parts) == 1 else [f"{title}_{at}" for at in range(len(parts))]
            columns += parts
        yield pa.table(columns + _columns(block.values), distinct_titles(titles + feature_titles(bags)))


def write_csv(bags: Any, path: Any, *, overwrite: bool = False) -> None:
    """Write a row an instance: bag, labels, group, per-instance columns, features. ``.gz`` compresses."""
    bags = _for_text(bags)
    with output_file(path, overwrite) as file:
        packed = str(path).lower().endswith(".gz")
        with gzip.GzipFile("", "wb", 1, file) if packed else nullcontext(file) as stream:
            results.write_csv(_csv_tables(bags), stream)  # type: ignore[arg-type]


def _arff_label(column: Any) -> tuple[str, list[str]]:
    """A label's attribute type, and its cells. Whole numbers are classes, and other numbers a quantity."""
    values = column.to_pylist()
    known = sorted(set(values) - {None})
    if pa.types.is_floating(column.type) and any(value % 1 for value in known):
        return "numeric", ["?" if value is None else repr(value) for value in values]
    spelled = {
        value: quote(value) if isinstance(value, str) else str(value).removesuffix(".0") for value in known
    }
    return "{" + ",".join(spelled.values()) + "}" if known else "numeric", [
        spelled.get(value, "?") for value in values
    ]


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
            text = pa.BufferOutputStream()
            table = pa.table(_columns(block.values), list(map(str, range(bags.n_features))))
            pyarrow.csv.write_csv(table, text, pyarrow.csv.WriteOptions(include_header=False))
            rows = text.getvalue().to_pybytes().decode().split("\n")
            for at, start, stop in zip(block.positions, block.offsets, block.offsets[1:], strict=False):
                instances = '"' + "\\n".join(rows[start:stop]) + '"'
                line = ",".join([ids[at], instances, *(cells[at] for _, cells in labels.values())])
                file.write(_within_limit(f"{line}\n".encode(), f"Bag {ids[at]}"))


def _within_limit(line: bytes, what: str) -> bytes:
    if len(line) > LONGEST_LINE:
        raise InputError(
            f"{what} needs an ARFF line of over {LONGEST_LINE >> 20} MiB, the limit. Write Parquet."
        )
    return line
