"""AnnData's ``.h5ad``: the rows of ``X``, a layer or an ``obsm`` entry, grouped by a column of ``obs``."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import scipy.sparse

from scalemil.bags.block import expand_ranges
from scalemil.bags.source import PackedSource, Reader, Source
from scalemil.engine import budget
from scalemil.errors import InputError
from scalemil.io.readers.arrays import packed, row_order
from scalemil.io.readers.grouping import Grouper
from scalemil.io.readers.options import Options, listed
from scalemil.io.readers.roles import BAG, Names, assign_roles
from scalemil.io.readers.spool import merge_ranges
from scalemil.io.readers.tables import to_columns

_BAG = (*BAG, "sample(_?(id|name))?")
# Below this mean length of a run of rows, reading in place spends its time on seeks.
_SHORT_RUN = 8


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is not a whole .h5ad file of anndata 0.8 or later ({error}).") from None


def _column(item: Any) -> Any:
    """A column of a data frame, as Arrow."""
    if isinstance(item, h5py.Dataset):
        return pa.array(item.asstr()[()] if h5py.check_string_dtype(item.dtype) else item[()])
    if "codes" in item:
        codes = item["codes"][()]
        return _column(item["categories"]).take(pa.array(codes, mask=codes < 0))
    gaps = item["mask"][()]
    return _column(item["values"]).take(pa.array(np.arange(len(gaps)), mask=gaps))


@dataclass(frozen=True)
class _Matrix:
    path: str
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    #: array, csr_matrix or csc_matrix
    encoding: str
    nbytes: int

    def whole(self) -> Any:
        with _opened(self.path) as file:
            item = file[self.key]
            if self.encoding == "array":
                return item[()]
            kind = scipy.sparse.csr_array if self.encoding == "csr_matrix" else scipy.sparse.csc_array
            return kind((item["data"][()], item["indices"][()], item["indptr"][()]), self.shape)

    def rows(self, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        out, at = np.empty((int(sizes.sum()), self.shape[1]), self.dtype), 0
        with _opened(self.path) as file:
            item = file[self.key]
            parts = [] if self.encoding == "array" else [item["data"], item["indices"], item["indptr"]]
            for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
                if parts:
                    edges = parts[2][start : start + size + 1]
                    stored = (part[edges[0] : edges[-1]] for part in parts[:2])
                    rows = scipy.sparse.csr_array((*stored, edges - edges[0]), (size, self.shape[1]))
                    rows.toarray(out=out[at : at + size])
                else:
                    out[at : at + size] = item[start : start + size]
                at += size
        return out


class AnnDataSource(Source):
    def __init__(
        self, matrix: _Matrix, sizes: np.ndarray, order: Any, columns: dict[str, np.ndarray]
    ) -> None:
        self._matrix, self._order, self.sizes = matrix, order, sizes
        self.n_features, self.dtype = matrix.shape[1], matrix.dtype
        self._columns = PackedSource(np.empty((0, 1)), sizes, {name: v[order] for name, v in columns.items()})
        self.instance_columns = tuple(columns)

    def reader(self, index: np.ndarray) -> Reader:
        starts, sizes = self.offsets[index], self.sizes[index]
        if not isinstance(self._order, slice):
            starts = self._order[expand_ranges(starts, sizes)]
            sizes = np.ones_like(starts)
        return partial(self._matrix.rows, *merge_ranges(starts, sizes))

    def column_reader(self, name: str, index: np.ndarray) -> Reader:
        return self._columns.column_reader(name, index)


def _find_matrix(file: Any, path: Path, wanted: Any) -> _Matrix:
    keys = ["X"] * ("X" in file) + [
        f"{group}/{name}" for group in ("obsm", "layers") for name in file.get(group, ())
    ]
    found = [key for key in keys if str(wanted or "X") in (key, key.partition("/")[2])]
    if len(found) != 1:
        raise InputError(
            f"{path} has no single matrix {wanted or 'X'!r}. Choose among {listed(keys, 12)} with --features."
        )
    item, place = file[found[0]], os.path.abspath(path)
    dense = isinstance(item, h5py.Dataset)
    encoding = "array" if dense else item.attrs.get("encoding-type")
    if encoding in ("array", "csr_matrix", "csc_matrix"):
        values, shape = (item, item.shape) if dense else (item["data"], tuple(map(int, item.attrs["shape"])))
        if len(shape or ()) == 2 and values.dtype.kind in "fiub":
            nbytes = values.nbytes + (0 if dense else item["indices"].nbytes)
            return _Matrix(place, found[0], shape, values.dtype.newbyteorder("="), encoding, nbytes)
    raise InputError(f"{found[0]} of {path} is not a matrix of numbers. Choose another with --features.")


def read_anndata(path: Path, options: Options) -> Source:
    origin = str(path)
    with _opened(origin) as file:
        matrix, obs = _find_matrix(file, path, options.features), file["obs"]
        if not isinstance(obs, h5py.Group) or "__categories" in obs:
            raise KeyError("its obs has an older layout")
        names = Names([str(name) for name in obs.attrs["column-order"]], origin)
        roles = assign_roles(
            names, replace(options, bag=options.bag or names.usual(_BAG, "--bag", ())), features=False
        )
        table = pa.table({name: _column(obs[name]) for name in roles.keys + roles.kept})
        columns = to_columns(table, roles, origin)
        if "coords" not in columns and isinstance(file.get("obsm/spatial"), h5py.Dataset):
            columns["coords"] = file["obsm/spatial"][()]
        genes = None if matrix.key.startswith("obsm/") else _column(file["var"][file["var"].attrs["_index"]])
    if len(table) != matrix.shape[0]:
        raise InputError(f"{origin} has {len(table):,} rows in obs, but {matrix.shape[0]:,} in {matrix.key}.")
    grouper = Grouper.of(table, roles, origin)
    by_column = matrix.encoding == "csc_matrix"
    if by_column:
        budget.require(3 * matrix.nbytes, f"Reading {origin}", f"save {matrix.key} by rows, with .tocsr()")
    finely_mixed = grouper.scattered and grouper.runs.n_rows * _SHORT_RUN > len(table)
    source: Source
    if by_column or (finely_mixed and budget.fits(4 * matrix.nbytes)):
        source = packed(matrix.whole(), grouper, options, columns)
    else:
        source = AnnDataSource(matrix, grouper.finish(), row_order(grouper), columns)
        grouper.describe(source, options)
    source.feature_names = None if genes is None else [str(name) for name in genes.to_pylist()]
    source.notes = [f"{source.notes[0]}; features = {matrix.key!r}"]
    return source
