"""pandas and Arrow tables in memory."""

import sys
from typing import Any

import numpy as np
import pyarrow as pa

from scalemil.bags.block import offsets_of
from scalemil.bags.source import Source
from scalemil.engine import budget
from scalemil.errors import InputError
from scalemil.io.readers.grouping import BYTES_A_RUN, Grouper
from scalemil.io.readers.hidden_labels import refuse_hidden_label
from scalemil.io.readers.options import Options
from scalemil.io.readers.spool import ROOM
from scalemil.io.readers.tables import (
    BATCH_BYTES,
    common_type,
    spool_pieces,
    table_roles,
    to_piece,
    unusual_columns_refused,
)


def as_arrow_table(data: Any) -> Any:
    """A pandas frame, with any named index, or whatever else Arrow takes for a table."""
    try:
        if not hasattr(data, "reset_index"):
            return pa.table(data)
        named = [name for name in data.index.names if name is not None and name not in data.columns]
        frame = data.reset_index(named) if named else data
        return pa.table(
            [_pandas_column(column) for _, column in frame.items()], list(map(str, frame.columns))
        )
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Expected a path or a table, but cannot read this {type(data).__name__} as one ({error}). "
            "For a list of arrays, use Bags.from_arrays."
        ) from None


def _pandas_column(column: Any) -> Any:
    # Arrow would copy floats, and slowly, to turn any NaN into a null.
    if column.dtype in (np.float32, np.float64) and not np.isnan(values := column.to_numpy()).any():
        return pa.array(values)
    if column.dtype == object and len(column) and getattr(column.iloc[0], "ndim", 0) == 2:
        rows = np.concatenate(column.tolist())
        instances = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
        return pa.LargeListArray.from_arrays(offsets_of(column.map(len).to_numpy()), instances)
    try:
        return pa.array(column)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        # Numbers and words in one column.
        return pa.array(column.astype(str).where(column.notna(), None))


@unusual_columns_refused()
def read_table(data: Any, options: Options, origin: str = "the table") -> Source:
    """The features are copied: in one piece if there is room, and otherwise to disk as far as need be."""
    table = as_arrow_table(data)
    roles, row_a_bag = table_roles(table.schema, options, origin)
    dtype = common_type(table.select(roles.features).schema.types)
    n_bytes = max(table.get_total_buffer_size(), len(table) * len(roles.features) * dtype.itemsize, 1)
    if budget.fits(4 * (n_bytes + BYTES_A_RUN * len(table))):
        step, room = max(len(table), 1), sys.maxsize
    else:
        step = max(1 if row_a_bag else 256, BATCH_BYTES * len(table) // max(table.nbytes, 1))
        room = max(ROOM, budget.free_bytes() // 4)
    pieces = (
        to_piece(table.slice(start, step), roles, row_a_bag, dtype, origin, start)
        for start in range(0, len(table), step)
    )
    source = spool_pieces(pieces, Grouper(roles, origin, row_a_bag=row_a_bag), options, room)
    refuse_hidden_label(source, options)
    return source
