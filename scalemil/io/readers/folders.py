"""A folder with one file a bag: ``.h5``, ``.npy`` or ``.npz``. Files are read in place."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from scalemil.bags.source import Reader, Source
from scalemil.engine import budget
from scalemil.engine.progress import progress_bar
from scalemil.errors import InputError
from scalemil.io.readers.array_files import Shape, array_shapes, load_array
from scalemil.io.readers.matlab import from_columns
from scalemil.io.readers.options import Options, check_width, listed
from scalemil.io.readers.roles import BAG, INSTANCE_LABEL, Names, is_usual, natural_order

SUFFIXES = (".h5", ".hdf5", ".npy", ".npz")
_FEATURES = ("features", "feats", "instances|embeddings?|x")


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


def bag_files(folder: Path, suffixes: Sequence[str] = SUFFIXES) -> list[Path]:
    """The files of a folder or, if it has none itself, of the folders within."""
    for pattern in ("*", "**/*"):
        found = [path.relative_to(folder) for path in folder.glob(pattern) if path.suffix.lower() in suffixes]
        if found := [path for path in found if not any(part.startswith(".") for part in path.parts)]:
            return [folder / path for path in sorted(found, key=lambda path: natural_order(path.as_posix()))]
    return []


def _read_files(files: list[tuple[str, str, Shape]], dtype: np.dtype) -> np.ndarray:
    parts = []
    for path, name, shape in files:
        values = load_array(path, name)
        if values.size != np.prod(shape):
            raise InputError(f"{path} has changed since it was opened. Open the folder again.")
        parts.append(values.reshape(shape))
    return np.ascontiguousarray(parts[0], dtype) if len(parts) == 1 else np.concatenate(parts, dtype=dtype)


@dataclass(frozen=True)
class _BagFile:
    path: str
    #: For the features and each per-instance column: its name in the file, its shape as a bag, and its type.
    arrays: dict[str, tuple[str, Shape, np.dtype]]


def _as_rows(shape: Shape) -> Shape:
    """Without the batch axis of (1, N, d), or the spare axes of (N, 1, d) and (N, d, 1, 1)."""
    while len(shape) > 2 and 1 in shape:
        at = 0 if shape[0] == 1 and len(shape) == 3 else len(shape) - 1 - shape[::-1].index(1)
        shape = shape[:at] + shape[at + 1 :]
    return shape


def _inspect(path: str, options: Options) -> _BagFile:
    contents = array_shapes(path)
    holds = ", ".join(f"{name} {shape}" for name, (shape, _) in contents.items()) or "no arrays"
    names = Names(list(contents), path)
    name = names.one(options.features, "--features", needed=False)
    if options.features is None:
        name = "arr_0" if list(contents) == ["arr_0"] else names.usual(_FEATURES, "--features", ())
    if name is None:
        wanted = options.features or "features or feats"
        raise InputError(
            f"{path} has no array named {wanted}. It holds {holds}. Remove it, or pass --features NAME."
        )
    shape, dtype = _as_rows(contents[name][0]), contents[name][1]
    shape = (0, 0) if 0 in shape else shape
    if len(shape) != 2 or dtype.kind not in "fiub":
        raise InputError(
            f"{path} holds {holds}, but {name} must be numbers of shape (instances, features), not {dtype}."
        )
    arrays: dict[str, tuple[str, Shape, np.dtype]] = {"features": (name, shape, dtype)}
    roles = {"coords": options.coords, "instance_label": options.instance_label}
    renamed = {names.one(wanted, f"--{role.replace('_', '-')}"): role for role, wanted in roles.items()}
    asked, ignored = names.find(options.keep, "--keep"), names.find(options.ignore, "--ignore", needed=False)
    for other, (its_shape, its_type) in contents.items():
        role = renamed.get(other) or ("instance_label" if is_usual(other, INSTANCE_LABEL) else other)
        if other == name or other in ignored or role == "features" or not shape[0]:
            continue
        its_shape = _as_rows(its_shape)
        its_shape = its_shape[1:] if role != "coords" and its_shape == (1, shape[0]) != (1, 1) else its_shape
        fits = len(its_shape) in (1, 2) and its_shape[0] == shape[0] and its_type.kind in "fiubSU"
        if fits and (role == "coords" or other in asked or its_shape[1:] <= (16,)):
            arrays[role] = (
                other,
                its_shape,
                np.dtype(f"U{its_type.itemsize}") if its_type.kind == "S" else its_type,
            )
        elif role in roles or other in asked:
            raise InputError(
                f"{path} holds {holds}: {other} does not have a row for each of the {shape[0]} instances. "
                f"Write the file again, or pass --ignore {other}."
            )
    return _BagFile(path, arrays)


class FolderSource(Source):
    def __init__(self, origin: str, files: list[_BagFile]) -> None:
        self.name, self._files = origin, files
        self.sizes = np.array([file.arrays["features"][1][0] for file in files], np.int64)
        filled = [file.arrays for file, size in zip(files, self.sizes, strict=True) if size]
        if not filled:
            raise InputError(f"Every bag of {origin} is empty.")
        self._types = {
            role: np.result_type(*{arrays[role][2] for arrays in filled}).newbyteorder("=")
            for role, (_, shape, _) in filled[0].items()
            if all(role in arrays and arrays[role][1][1:] == shape[1:] for arrays in filled)
        }
        self.n_features, self.dtype = filled[0]["features"][1][1], self._types["features"]
        check_width(origin, self.n_features)
        self.instance_columns = tuple(role for role in self._types if role != "features")
        self.read_overhead = 8 * 2**20
        kept = f"; per-instance columns = {listed(self.instance_columns)}" if self.instance_columns else ""
        self.notes = [
            f"{origin}: a bag for each of {len(files):,} files; features = {filled[0]['features'][0]!r}{kept}"
        ]
        if partial_columns := sorted(set().union(*filled) - self._types.keys()):
            self.notes.append(f"{origin}: left out {listed(partial_columns)}, which not all files have alike")

    def reader(self, index: np.ndarray) -> Reader:
        return self.column_reader("features", index)

    def column_reader(self, name: str, index: np.ndarray) -> Reader:
        files = [self._files[at] for at in index[self.sizes[index] > 0]]
        return partial(
            _read_files, [(file.path, *file.arrays[name][:2]) for file in files], self._types[name]
        )


def _ids(folder: Path, paths: list[Path]) -> list[str]:
    for ids in (
        [path.stem for path in paths],
        [path.relative_to(folder).with_suffix("").as_posix() for path in paths],
    ):
        repeated, count = Counter(ids).most_common(1)[0]
        if count == 1:
            return ids
    raise InputError(f"{folder} has more than one file for bag {repeated!r}. Keep one.")


def read_array_file(path: Path, options: Options) -> Source:
    """One bag; or many, if the file has an array of bag ids."""
    contents = array_shapes(str(path))
    names = Names(list(contents), str(path))
    if not names.one(options.bag, "--bag", needed=options.labels is None) and not names.usual(
        BAG[:1], "--bag", ()
    ):
        return read_folder(path.parent, [path], options)
    budget.require(
        sum(2 * math.prod(shape) * kind.itemsize for shape, kind in contents.values()), f"Reading {path}"
    )
    return from_columns(
        {name: np.atleast_1d(load_array(str(path), name)) for name in contents}, names, options
    )


def read_folder(folder: Path, paths: list[Path], options: Options) -> Source:
    ids, files, faults = _ids(folder, paths), [], []
    with progress_bar("Indexing", len(paths), "files") as advance:
        for path in paths:
            try:
                files.append(_inspect(os.path.abspath(path), options))
            except InputError as error:
                faults.append(str(error))
            advance(1)
    shapes = {file.path: file.arrays["features"][1] for file in files}
    usual = Counter(width for size, width in shapes.values() if size).most_common(1)
    for name, (size, width) in shapes.items():
        if size and width != usual[0][0]:
            faults.append(f"{name} has {width} features, but most files have {usual[0][0]}. Write it again.")
        elif not size and not options.skip_empty:
            faults.append(f"{name} has no instances. Remove it, or pass --skip-empty (skip_empty=True).")
    if faults:
        raise FolderError(faults)
    source = FolderSource(str(folder if len(paths) > 1 else paths[0]), files)
    source.ids = np.array(ids, np.dtypes.StringDType())
    return source
