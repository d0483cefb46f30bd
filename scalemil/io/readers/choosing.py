"""Which reader a path calls for. Each is imported only when it is needed."""

from collections import Counter
from pathlib import Path

from scalemil.bags.source import Source
from scalemil.errors import InputError
from scalemil.io.locations import Location, is_parquet
from scalemil.io.readers.options import Options, listed
from scalemil.io.store.reading import StoreSource
from scalemil.io.store.record import is_store

_IMAGES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
_PICKLES = "Loading it could run code, so save each bag as .npy or .h5 instead."
_ADVICE = {
    **dict.fromkeys(_IMAGES, "To make bags from images, pass --generator sbn."),
    **dict.fromkeys((".pt", ".pth", ".pkl", ".pickle"), _PICKLES),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "Save the sheet as CSV."),
    **dict.fromkeys((".json", ".jsonl", ".feather", ".arrow"), "Save the table as Parquet or CSV."),
    ".smil": "It is a model, not data.",
}


def open_source(place: Location, options: Options) -> Source:
    if not place.exists():
        raise InputError(f"There is no file or folder {place}.")
    if place.is_dir():
        if is_store(place) or (place / "zarr.json").exists() or place.name.endswith(".zarr"):
            return StoreSource(place)
        return _open_folder(place, options)
    if not place.is_file():
        raise InputError(f"{place} is a pipe or a device, which cannot be read twice. Save it as a file.")
    with place.open() as file:
        magic = file.read(8)
    if magic.startswith(b"PAR1") or is_parquet(place.name):
        from scalemil.io.readers.parquet import read_parquet

        return read_parquet(place, [place], options)
    return _open_file(place.local_path(), magic, options)


def refuse_other_formats(path: Path) -> None:
    if advice := _ADVICE.get(path.suffix.lower()):
        raise InputError(f"{path} is not a format that scalemil reads. {advice}")


def _open_folder(place: Location, options: Options) -> Source:
    from scalemil.io.readers import folders, parquet

    if place.is_local and (names := folders.bag_files(place.local_path())):
        return folders.read_folder(place.local_path(), names, options)
    if files := parquet.parquet_files(place):
        return parquet.read_parquet(place, files, options)
    from scalemil.io.readers.listings import read_three_files

    folder = place.local_path()
    if source := read_three_files(folder, options):
        return source
    kinds = Counter(path.suffix.lower() for path in folder.rglob("*") if path.is_file())
    advice = next((_ADVICE[kind] for kind, _ in kinds.most_common() if kind in _ADVICE), "")
    raise InputError(
        f"{place} is not a store, and has no .h5, .npy, .npz or Parquet files. "
        f"It holds {listed(place.names())}. " + (advice or "To read one file, give its path.")
    )


def _open_file(path: Path, magic: bytes, options: Options) -> Source:
    refuse_other_formats(path)
    suffix = path.suffix.lower()
    if suffix == ".mat" or magic.startswith(b"MATLAB 5"):
        from scalemil.io.readers.matlab import read_matlab

        return read_matlab(path, options)
    if suffix == ".h5ad":
        from scalemil.io.readers.anndata import read_anndata

        return read_anndata(path, options)
    if suffix in (".h5", ".hdf5", ".npy", ".npz"):
        from scalemil.io.readers.folders import read_array_file

        return read_array_file(path, options)
    return _open_text(path, options)


def _open_text(path: Path, options: Options) -> Source:
    from scalemil.io.readers import arff, arff_syntax, delimited, listings, sparse_text
    from scalemil.io.readers.text import TextFile

    file = TextFile(path, options.encoding)
    if arff_syntax.is_arff(file):
        return arff.read_arff(file, options)
    if sparse_text.is_sparse_text(file):
        return sparse_text.read_sparse_text(file, options)
    if listings.is_value_listing(file):
        return listings.read_value_listing(file, options)
    return delimited.read_delimited(file, options)
