"""Writing bags in the format that the destination's name asks for."""

from argparse import Namespace
from typing import TYPE_CHECKING, Any

import scalemil as sm
from scalemil.cli.printing import note

if TYPE_CHECKING:
    from scalemil.bags.collection import Bags

FORMATS = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".csv.gz": "csv", ".arff": "arff"}
FORMATS_HELP = f"a store, or a file whose name ends in {', '.join(FORMATS)}"
#: Names that promise a format which no command writes.
NOT_WRITTEN = (
    *(".h5", ".hdf5", ".h5ad", ".mat", ".npy", ".npz"),
    *(".tsv", ".txt", ".data", ".xlsx", ".json", ".gz", ".zip"),
)


def format_of(path: str) -> str:
    name = path.lower().rstrip("/")
    kind = next((kind for suffix, kind in FORMATS.items() if name.endswith(suffix)), "store")
    if kind == "store" and name.endswith(NOT_WRITTEN):
        raise sm.InputError(f"Cannot write {path}. End its name in .zarr, {', '.join(FORMATS)}.")
    return kind


def _options(args: Namespace, kind: str) -> dict[str, Any]:
    """The writer's keywords. Only `convert` has --append and --layout."""
    options = {name: value for name in ("append", "layout") if (value := getattr(args, name, None))}
    if "append" in options and kind != "store":
        raise sm.InputError("--append adds to a store. Parquet files can stand side by side in a folder.")
    if "layout" in options and kind != "parquet":
        raise sm.InputError("--layout is for Parquet. End the name of DST in .parquet.")
    return options | {"overwrite": args.overwrite}


def check_destination(args: Namespace, path: str) -> None:
    """Call this before the work, so that a refusal wastes nothing."""
    from scalemil.io.outputs import check_writable
    from scalemil.io.store import draft

    kind = format_of(path)
    options = _options(args, kind)
    if kind == "store":
        draft.check_destination(path, **options)
    else:
        check_writable(path, args.overwrite)


def write_bags(args: Namespace, bags: "Bags", path: str) -> "Bags":
    """Returns the bags that `path` now holds."""
    kind = format_of(path)
    options = _options(args, kind)
    if kind == "store":
        return bags.to_zarr(path, **options)
    if kind == "parquet":
        return bags.to_parquet(path, **options)
    lost = [*["groups"] * (bags.groups is not None), *bags.source.instance_columns]
    if kind == "arff" and lost:
        note(args, f"Weka's layout has no place for {', '.join(lost)}, which {path} leaves out.")
    (sm.write_arff if kind == "arff" else sm.write_csv)(bags, path, **options)
    return bags
