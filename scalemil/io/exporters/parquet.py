"""Bags as Parquet."""

import json
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scalemil.bags.block import Block
from scalemil.bags.collection import Bags, as_bags
from scalemil.errors import InputError
from scalemil.io.exporters.rows import (
    bag_table,
    blocks_in_order,
    distinct_titles,
    feature_titles,
    label_columns,
)
from scalemil.io.opening import open_bags, with_dtype
from scalemil.io.outputs import output_file
from scalemil.io.readers.parquet import FORMAT_VERSION, METADATA_KEY
from scalemil.io.readers.row_groups import SIZE_COLUMN

LAYOUTS = ("instances", "columns", "bags")


def _cells(values: np.ndarray) -> Any:
    """A cell for each row: a scalar, or a list."""
    flat = pa.array(np.ascontiguousarray(values).ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, len(flat) // len(values))


def _block_table(bags: Bags, block: Block, described: Any, titles: list[str], layout: str) -> Any:
    some = bags[int(block.positions[0]) : int(block.positions[-1]) + 1]
    arrays = [some.instance_column(name) for name in bags.source.instance_columns]
    cells = list(map(_cells, [*arrays, *(block.values.T if layout == "columns" else [block.values])]))
    if layout == "bags":
        cells = [block.sizes, *(pa.LargeListArray.from_arrays(block.offsets, column) for column in cells)]
    keys = described.take(block.positions if layout == "bags" else block.positions[block.owners])
    return pa.table([*keys.columns, *cells], titles)


def write_parquet(
    bags: Any, path: Any, *, layout: str = "instances", dtype: Any = None, overwrite: bool = False
) -> Bags:
    """Write one Parquet file, at a path or URL, and return it opened. It reads back exactly.

    Parameters
    ----------
    layout : ``"instances"`` has a row an instance and one list column ``features``; ``"columns"`` has a row
        an instance and a column a feature; ``"bags"`` has a row a bag and a list of lists.
    dtype : the features' type in the file. Default: their own.
    """
    if layout not in LAYOUTS:
        raise InputError(f"layout must be one of {', '.join(LAYOUTS)}, not {layout!r}.")
    bags = with_dtype(as_bags(bags), dtype)
    described, kept = bag_table(bags), list(bags.source.instance_columns)
    features = feature_titles(bags) if layout == "columns" else ["features"]
    titles = distinct_titles([*described.column_names, *[SIZE_COLUMN] * (layout == "bags"), *kept, *features])
    record = {
        "format": FORMAT_VERSION,
        "layout": layout,
        "ids": bags.given_ids is not None,
        "label": list(label_columns(bags[:1])),
        "label_matrix": bags.labels is not None and bags.labels.ndim == 2,
        "label_names": bags.label_names and np.asarray(bags.label_names).tolist(),
        "group": None if bags.groups is None else "group",
        "keep": kept,
        "features": features,
        "feature_names": bags.feature_names and list(bags.feature_names),
    }
    # Dictionaries and compression only slow floats down.
    keys = described.column_names
    settings = {"use_dictionary": keys, "write_statistics": keys, "write_page_checksum": True}
    settings["compression"] = "none" if bags.dtype.kind == "f" else "snappy"
    with output_file(path, overwrite) as file, ExitStack() as stack:
        writer = None
        for block in blocks_in_order(bags):
            table = _block_table(bags, block, described, titles, layout)
            if writer is None:
                schema = table.schema.with_metadata({METADATA_KEY: json.dumps(record)})
                writer = stack.enter_context(pq.ParquetWriter(file, schema, **settings))
            writer.write_table(table, row_group_size=len(table))
    return open_bags(path)
