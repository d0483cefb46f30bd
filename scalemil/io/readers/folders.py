"""A folder with one file a bag: ``.h5``, ``.npy`` or ``.npz``. Files are read in place."""

import os
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from scalemil.bags.source import Reader, Source
from scalemil.engine import budget
from scalemil.engine.progress import progress_bar
from scalemil.errors import InputError
from scalemil.io.readers.array_files import FileArray, Shape, arrays_in, load_array, read_plain, stamp_of
from scalemil.io.readers.options import Options, check_width, listed
from scalemil.io.readers.roles import BAG, INSTANCE_LABEL, Names, is_usual, natural_order

SUFFIXES = (".h5", ".hdf5", ".npy", ".npz")
_FEATURES = ("features", "feats", "instances|embeddings?|x")
_WIDEST_COLUMN = 16


class FolderError(InputError):
    """`faults` has a message for each bad file."""

    def __init__(self, faults: list[str]) -> None:
        super().__init__(faults)
        self.faults = faults

    def __str__(self) -> str:
        more = len(self.faults) - 1
        return self.faults[0] + (
            f" {more:,} more files have faults; `scalemil check` lists them." if more else ""
        )


def bag_files(folder: Path) -> list[str]:
    """The files of a folder or, if it has none itself, of the folders within, by their paths from it."""
    found: list[str] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        found += [prefix + name for name in names if name.lower().endswith(SUFFIXES) and name[0] != "."]
        if found and not prefix:
            break
    return sorted(found, key=natural_order)


class _BagFile(NamedTuple):
    path: str
    stamp: tuple[int, int]
    #: The features and each per-instance column, with their shapes as a bag.
    arrays: dict[str, FileArray]


def _read_files(files: list[_BagFile], role: str, dtype: np.dtype) -> np.ndarray:
    shapes = [file.arrays[role].shape for file in files]
    out, at = np.empty((sum(shape[0] for shape in shapes), *shapes[0][1:]), dtype), 0
    for path, stamp, arrays in files:
        array = arrays[role]
        rows, at = out[at : at + array.shape[0]], at + array.shape[0]
        if array.offset is not None and array.dtype == dtype and stamp_of(path) == stamp:
            read_plain(path, array.name, array.offset, rows)
            continue
        values = load_array(path, array.name)
        if values.size != rows.size:
            raise InputError(f"{path} has changed since it was opened. Open the folder again.")
        if len(files) == 1:
            return np.ascontiguousarray(values.reshape(rows.shape), dtype)
        rows[...] = values.reshape(rows.shape)
    return out


def _as_rows(shape: Shape) -> Shape:
    """Without the batch axis of (1, N, d), or the spare axes of (N, 1, d) and (N, d, 1, 1)."""
    while len(shape) > 2 and 1 in shape:
        at = 0 if shape[0] == 1 and len(shape) == 3 else len(shape) - 1 - shape[::-1].index(1)
        shape = shape[:at] + shape[at + 1 :]
    return shape


def _roles(path: str, held: Sequence[str], options: Options) -> tuple[dict[str, str], list[str]]:
    """The role of each array that may be taken, and the arrays that must be."""
    names = Names(held, path)
    features = names.one(options.features, "--features", needed=False)
    if options.features is None:
        features = "arr_0" if names.all == ["arr_0"] else names.usual(_FEATURES, "--features", ())
    ignored = ["features", *names.find(options.ignore, "--ignore", needed=False)]
    roles = {name: "instance_label" if is_usual(name, INSTANCE_LABEL) else name for name in held}
    for role, wanted in (("coords", options.coords), ("instance_label", options.instance_label)):
        if name := names.one(wanted, f"--{role.replace('_', '-')}"):
            roles[name] = role
    roles = {name: role for name, role in roles.items() if name not in ignored}
    needed = [name for name, role in roles.items() if role in ("coords", "instance_label")]
    return roles | ({features: "features"} if features else {}), needed + names.find(options.keep, "--keep")


def _inspect(path: str, options: Options, known: dict[tuple[str, ...], Any]) -> _BagFile:
    """`known` keeps the roles for each set of names, which most files share."""
    stamp, contents = stamp_of(path), arrays_in(path)
    if (held := tuple(array.name for array in contents)) not in known:
        known[held] = _roles(path, held, options)
    roles, needed = known[held]

    def holds() -> str:
        return ", ".join(f"{array.name} {array.shape}" for array in contents) or "no arrays"

    features = next((array for array in contents if roles.get(array.name) == "features"), None)
    if features is None:
        wanted = options.features or "features or feats"
        raise InputError(
            f"{path} has no array named {wanted}. It holds {holds()}. Remove it, or pass --features NAME."
        )
    shape = (0, 0) if 0 in features.shape else _as_rows(features.shape)
    if len(shape) != 2 or features.dtype.kind not in "fiub":
        raise InputError(
            f"{path} holds {holds()}, but {features.name} must be numbers of shape (instances, features), "
            f"not {features.dtype}."
        )
    arrays, size = {"features": features._replace(shape=shape)}, shape[0]
    for array in contents:
        if (role := roles.get(array.name)) in (None, "features") or not size:
            continue
        shape = _as_rows(array.shape)
        shape = shape[1:] if role != "coords" and shape == (1, size) != (1, 1) else shape
        fits = len(shape) in (1, 2) and shape[0] == size and array.dtype.kind in "fiubSU"
        if fits and (array.name in needed or shape[1:] <= (_WIDEST_COLUMN,)):
            arrays[role] = array._replace(shape=shape)
        elif array.name in needed:
            raise InputError(
                f"{path} holds {holds()}: {array.name} does not have a row for each of the {size} "
                f"instances. Write the file again, or pass --ignore {array.name}."
            )
    return _BagFile(path, stamp, arrays)


def _common_type(kinds: set[np.dtype]) -> np.dtype:
    """Bytes are read as text."""
    kind = np.result_type(*kinds).newbyteorder("=")
    return np.dtype(f"U{kind.itemsize}") if kind.kind == "S" else kind


class FolderSource(Source):
    def __init__(self, origin: str, files: list[_BagFile]) -> None:
        self.name, self._files = origin, files
        self.sizes = np.array([file.arrays["features"].shape[0] for file in files], np.int64)
        filled = [file.arrays for file, size in zip(files, self.sizes, strict=True) if size]
        if not filled:
            raise InputError(f"Every bag of {origin} is empty.")
        self._types = {
            role: _common_type({arrays[role].dtype for arrays in filled})
            for role, first in filled[0].items()
            if all(role in arrays and arrays[role].shape[1:] == first.shape[1:] for arrays in filled)
        }
        features = filled[0]["features"]
        self.n_features, self.dtype = features.shape[1], self._types["features"]
        check_width(origin, self.n_features)
        self.instance_columns = tuple(role for role in self._types if role != "features")
        self.read_overhead = 8 * 2**20
        kept = f"; per-instance columns = {listed(self.instance_columns)}" if self.instance_columns else ""
        self.notes = [f"{origin}: a bag for each of {len(files):,} files; features = {features.name!r}{kept}"]
        if partial_columns := sorted(set().union(*filled) - self._types.keys()):
            self.notes.append(f"{origin}: left out {listed(partial_columns)}, which not all files have alike")

    def reader(self, index: np.ndarray) -> Reader:
        return self.column_reader("features", index)

    def column_reader(self, name: str, index: np.ndarray) -> Reader:
        files = [self._files[at] for at in index[self.sizes[index] > 0].tolist()]
        return partial(_read_files, files, name, self._types[name])


def _ids(folder: Path, names: list[str]) -> list[str]:
    paths = [name.rpartition(".")[0] for name in names]
    for ids in ([path.rpartition("/")[2] for path in paths], paths):
        repeated, count = Counter(ids).most_common(1)[0]
        if count == 1:
            return ids
    raise InputError(f"{folder} has more than one file for bag {repeated!r}. Keep one.")


def read_array_file(path: Path, options: Options) -> Source:
    """One bag; or many, if the file has an array of bag ids."""
    contents = arrays_in(str(path))
    names = Names([array.name for array in contents], str(path))
    bag = names.one(options.bag, "--bag", needed=options.labels is None) or names.usual(BAG[:1], "--bag", ())
    if not bag:
        return read_folder(path.parent, [path.name], options)
    from scalemil.io.readers.matlab import from_columns

    budget.require(2 * sum(array.nbytes for array in contents), f"Reading {path}")
    return from_columns(
        {name: np.atleast_1d(load_array(str(path), name)) for name in names.all}, names, options
    )


def read_folder(folder: Path, names: list[str], options: Options) -> Source:
    ids, top = _ids(folder, names), os.path.abspath(folder)
    inspect = partial(_inspect, options=options, known={})
    files, faults = [], []
    with progress_bar("Indexing", len(names), "files") as advance:
        for name in names:
            try:
                files.append(inspect(os.path.join(top, name)))
            except InputError as error:
                faults.append(str(error))
            advance(1)
    shapes = {file.path: file.arrays["features"].shape for file in files}
    usual = Counter(width for size, width in shapes.values() if size).most_common(1)
    for name, (size, width) in shapes.items():
        if size and width != usual[0][0]:
            faults.append(f"{name} has {width} features, but most files have {usual[0][0]}. Write it again.")
        elif not size and not options.skip_empty:
            faults.append(f"{name} has no instances. Remove it, or pass --skip-empty (skip_empty=True).")
    if faults:
        raise FolderError(faults)
    source = FolderSource(str(folder if len(names) > 1 else folder / names[0]), files)
    source.ids = np.array(ids, np.dtypes.StringDType())
    return source
