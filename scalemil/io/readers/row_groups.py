"""Reading rows of Parquet files in place, a batch at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scalemil.bags.block import expand_ranges
from scalemil.errors import InputError, StoreError
from scalemil.io.locations import Location
from scalemil.io.readers.tables import instance_rows, to_column, to_matrix

SIZE_COLUMN = "n_instances"


@lru_cache(maxsize=64)
def _footer(location: Location, stamp: str) -> Any:
    with location.open() as file:
        return pq.read_metadata(file)


@dataclass(frozen=True)
class File:
    location: Location
    stamp: str
    #: Columns that come from the path, as in ``label=1/part-0.parquet``.
    constants: tuple[tuple[str, str | None], ...]

    @contextmanager
    def opened(self) -> Iterator[Any]:
        location = self.location
        if str(location.stamp()) != self.stamp:
            raise StoreError(f"{location} has changed since it was opened. Open it again.")
        try:
            with pa.OSFile(location.path) if location.is_local else location.open() as file:
                yield pq.ParquetFile(
                    file,
                    metadata=_footer(location, self.stamp),
                    pre_buffer=False,
                    buffer_size=2**16 if location.is_local else 0,
                    page_checksum_verification=True,
                )
        except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise StoreError(f"{location} is damaged, or is not Parquet: {error}") from None


@dataclass(frozen=True)
class RowGroup:
    file: File
    number: int
    first: int
    n_rows: int

    def tables(self, names: Sequence[str], height: int) -> Iterator[tuple[int, Any]]:
        """Batches of the columns `names`, and the number of the first row of each."""
        constants, at = dict(self.file.constants), self.first
        stored = [name for name in names if name not in constants]
        with self.file.opened() as file:
            for batch in file.iter_batches(height, [self.number], stored, use_threads=False):
                table = pa.Table.from_batches([batch])
                for name in constants.keys() & set(names):
                    table = table.append_column(
                        name, pa.repeat(pa.scalar(constants[name], pa.string()), len(batch))
                    )
                yield at, table
                at += len(batch)


@dataclass(frozen=True)
class RangeReader:
    """Reads ranges of rows from the row groups that hold them."""

    groups: list[RowGroup]
    starts: np.ndarray
    sizes: np.ndarray
    names: list[str]
    height: int
    row_a_bag: bool
    #: The result's shape and type; None for a per-instance column.
    like: tuple[tuple[int, int], np.dtype] | None

    def _parts(self) -> Iterator[np.ndarray]:
        rows = expand_ranges(self.starts, self.sizes)
        for group in self.groups:
            origin, last = str(group.file.location), rows[rows.searchsorted(group.first + group.n_rows) - 1]
            for first, table in group.tables(self.names, self.height) if last >= group.first else ():
                wanted = rows[slice(*rows.searchsorted([first, first + len(table)]))] - first
                if len(wanted):
                    whole = wanted[-1] - wanted[0] + 1 == len(wanted)
                    some = table.slice(wanted[0], len(wanted)) if whole else table.take(wanted)
                    some, at = instance_rows(some, self.names, self.row_a_bag, origin), first + int(wanted[0])
                    yield (
                        to_matrix(some, self.like[1], origin, at)
                        if self.like
                        else to_column(some, origin, at)
                    )
                if first + len(table) > last:
                    break

    def __call__(self) -> np.ndarray:
        if self.like is None:
            return np.concatenate([part for part in self._parts() if len(part)])
        out, at = np.empty(*self.like), 0
        for part in self._parts():
            if len(part) and (part.shape[1] != out.shape[1] or at + len(part) > len(out)):
                raise InputError(
                    f"{self.groups[0].file.location} has instances of {part.shape[1]} features after row "
                    f"{self.starts[0]}, but of {out.shape[1]} at its start. "
                    "Every instance needs the same features."
                )
            if len(part):
                out[at : at + len(part)] = part
            at += len(part)
        if at != len(out):
            raise InputError(
                f"Column {SIZE_COLUMN!r} of {self.groups[0].file.location} miscounts the instances."
            )
        return out
