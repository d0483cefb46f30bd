"""pandas and Arrow tables in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from scalemil.bags.block import offsets_of
from scalemil.bags.source import Source
from scalemil.engine import budget
from scalemil.errors import InputError
from scalemil.io.readers.grouping import Grouper
from scalemil.io.readers.hidden_labels import refuse_hidden_label
from scalemil.io.readers.options import Options
from scalemil.io.readers.spool import ROOM
from scalemil.io.readers.tables import (
    BATCH_BYTES,
    Piece,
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
    """A table in memory."""
    table = as_arrow_table(data)
    roles, row_a_bag = table_roles(table.schema, options, origin)
    dtype = common_type(table.select(roles.features).schema.types)
    step = max(256 if not row_a_bag else 1, BATCH_BYTES * len(table) // max(table.nbytes, 1))

    def pieces() -> Iterator[Piece]:
        for start in range(0, len(table), step):
            yield to_piece(table.slice(start, step), roles, row_a_bag, dtype, origin, start)

    room = max(ROOM, min(2 * table.nbytes, budget.free_bytes() // 4))
    source = spool_pieces(pieces(), Grouper(roles, origin, row_a_bag=row_a_bag), options, room)
    refuse_hidden_label(source, options)
    return source
