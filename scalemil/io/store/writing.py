"""Writing a store. It is built in a hidden folder beside its path, and appears there by one rename."""

import os
import shutil
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import zarr

from scalemil.bags.arrays import as_bag
from scalemil.bags.block import Block, offsets_of
from scalemil.bags.collection import Bags
from scalemil.bags.columns import as_column, as_ids, as_labels
from scalemil.bags.loading import NonFiniteError, check_finite
from scalemil.engine.planning import plan_blocks
from scalemil.errors import InputError, StoreError
from scalemil.io.store.chunks import CHUNK_BYTES, ChunkedArray
from scalemil.io.store.reading import FORMAT_VERSION, StoreSource, is_store

_BAGS_A_CHUNK = 2**18


class BagWriter:
    """Streams bags into a new store. Nothing appears at `path` unless the ``with`` block ends well."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        self.path = Path(path)
        if self.path.exists() and not (overwrite and is_store(self.path)):
            raise StoreError(
                f"{path} already exists. Choose another path, or replace a store with --overwrite."
            )
        self._draft = self.path.with_name(f".{self.path.name}.{uuid.uuid4().hex}.partial")
        self._feature_names = feature_names
        self._array: ChunkedArray | None = None
        self._pending: list[np.ndarray] = []
        self._sizes: list[np.ndarray] = []
        self._n_chunks = 0
        self.columns: dict[str, np.ndarray | None] = {}

    def add_block(self, values: np.ndarray, sizes: np.ndarray) -> None:
        if self._array is None:
            height = max(1, CHUNK_BYTES // (values.shape[1] * values.itemsize))
            self._array = ChunkedArray(
                str(self._draft / "instances"), (height, values.shape[1]), values.dtype
            )
        if not np.can_cast(values.dtype, self._array.dtype):
            raise InputError(
                f"Bags of {values.dtype} follow bags of {self._array.dtype}. Give them one type."
            )
        self._sizes.append(sizes)
        values, height = np.concatenate([*self._pending, values]), self._array.chunk_shape[0]
        whole = len(values) // height * height
        for start in range(0, whole, height):
            self._array.write_chunk(self._n_chunks, values[start : start + height])
            self._n_chunks += 1
        self._pending = [values[whole:]]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: Any, *_: Any) -> None:
        try:
            if error_type is None:
                self._commit()
        finally:
            shutil.rmtree(self._draft, ignore_errors=True)

    def _commit(self) -> None:
        if self._array is None:
            raise InputError("There are no bags to write.")
        if len(self._pending[0]):
            self._array.write_chunk(self._n_chunks, self._pending[0])
        offsets = offsets_of(np.concatenate(self._sizes))
        group = zarr.open_group(self._draft, mode="a")
        codecs = {"compressors": [zarr.codecs.Crc32cCodec()], "config": {"write_empty_chunks": True}}
        shape = (int(offsets[-1]), self._array.chunk_shape[1])
        group.create_array(
            "instances", shape=shape, chunks=self._array.chunk_shape, dtype=self._array.dtype, **codecs
        )
        for name, column in {"offsets": offsets, **self.columns}.items():
            if column is not None:
                column = column.astype(np.dtypes.StringDType()) if column.dtype.kind == "O" else column
                chunks = (min(len(column), _BAGS_A_CHUNK), *column.shape[1:])
                group.create_array(name, data=column, chunks=chunks, **codecs)
        names = self._feature_names and list(self._feature_names)
        group.attrs["scalemil"] = {"format": FORMAT_VERSION, "feature_names": names}
        if self.path.exists():
            shutil.rmtree(self.path)
        self._draft.rename(self.path)


def _contents(block: Block) -> tuple[np.ndarray, np.ndarray]:
    return block.values, block.sizes


def write_zarr(
    bags: Bags | Iterable[Any],
    path: str | os.PathLike[str],
    *,
    labels: Any = None,
    ids: Any = None,
    groups: Any = None,
    overwrite: bool = False,
) -> Bags:
    """Write `Bags`, or any iterator of arrays, to a store, and return it opened."""
    names = bags.feature_names if isinstance(bags, Bags) else None
    with BagWriter(path, overwrite=overwrite, feature_names=names) as writer:
        if isinstance(bags, Bags):
            for values, sizes in plan_blocks(bags, in_order=True).stream(_contents, title="Writing"):
                writer.add_block(values, sizes)
            named = bags.source.ids is not None or len(bags) != len(bags.source.sizes)
            writer.columns = {
                "labels": bags.labels,
                "groups": bags.groups,
                "ids": bags.ids if named else None,
            }
            n_bags = len(bags)
        else:
            n_bags, width = 0, None
            for n_bags, bag in enumerate(bags, 1):
                bag = as_bag(bag, str(n_bags - 1), width)
                width = bag.shape[1]
                try:
                    check_finite(Block(bag, np.array([0, len(bag)]), np.array([n_bags - 1])))
                except NonFiniteError as error:
                    raise InputError(str(error)) from None
                writer.add_block(bag, np.array([len(bag)]))
        if labels is not None:
            writer.columns["labels"] = as_labels(labels, n_bags)
        if ids is not None:
            writer.columns["ids"] = as_ids(ids, n_bags)
        if groups is not None:
            writer.columns["groups"] = as_column(groups, n_bags, "groups")
    return Bags(StoreSource(Path(path)))
