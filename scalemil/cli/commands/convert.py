"""Copy bags from any supported source into a store, Parquet, CSV or ARFF.

The name of DST chooses the format: .parquet, .csv, .csv.gz or .arff, and otherwise a zarr store."""

from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import scalemil as sm
from scalemil.cli.images import open_images
from scalemil.cli.inputs import add_data, open_data
from scalemil.cli.printing import note, show

if TYPE_CHECKING:
    from scalemil.bags.collection import Bags

_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".csv.gz": "csv", ".arff": "arff"}
_NOT_WRITTEN = (
    ".h5",
    ".hdf5",
    ".h5ad",
    ".mat",
    ".npy",
    ".npz",
    ".tsv",
    ".txt",
    ".data",
    ".xlsx",
    ".json",
    ".gz",
    ".zip",
)


def add_arguments(parser: ArgumentParser) -> None:
    add_data(parser, "SRC")
    parser.add_argument("destination", metavar="DST", help="the store or file to write")
    parser.add_argument("--append", action="store_true", help="add the bags to the store DST")
    parser.add_argument(
        "--layout",
        choices=["instances", "columns", "bags"],
        help="of Parquet: one list column (default), a column a feature, or a row a bag",
    )


def _format(args: Namespace) -> str:
    name = args.destination.lower().rstrip("/")
    chosen = next((kind for suffix, kind in _FORMATS.items() if name.endswith(suffix)), "store")
    if chosen == "store" and name.endswith(_NOT_WRITTEN):
        raise sm.InputError(f"Cannot write {args.destination}. End its name in .zarr, {', '.join(_FORMATS)}.")
    if args.append and chosen != "store":
        raise sm.InputError(
            "--append adds to a store. Parquet files can stand side by side in a folder instead."
        )
    if args.layout and chosen != "parquet":
        raise sm.InputError("--layout is for Parquet. End the name of DST in .parquet.")
    return chosen


def _spooling_beside(destination: str) -> AbstractContextManager[Any]:
    """The disk that takes the result has room for the parsed rows, which the temporary folder may not."""
    import dask.config

    from scalemil.io.locations import locate

    folder = locate(destination).parent
    if dask.config.get("temporary-directory", None) or not (folder.is_local and folder.is_dir()):
        return nullcontext()
    return dask.config.set({"temporary-directory": folder.path})


def _to_store(args: Namespace) -> "Bags":
    from scalemil.io.store.writing import check_destination

    check_destination(args.destination, overwrite=args.overwrite, append=args.append)
    if args.generator:
        return open_images(args, out=args.destination)
    return open_data(args).to_zarr(args.destination, overwrite=args.overwrite, append=args.append)


def _to_file(args: Namespace, kind: str) -> "Bags":
    from scalemil.io.outputs import check_writable

    check_writable(args.destination, args.overwrite)
    bags = open_data(args)
    if kind == "parquet":
        return bags.to_parquet(args.destination, layout=args.layout or "instances", overwrite=args.overwrite)
    lost = [*["groups"] * (bags.groups is not None), *bags.source.instance_columns]
    if kind == "arff" and lost:
        note(args, f"Weka's layout has no place for {', '.join(lost)}, which {args.destination} leaves out.")
    (sm.write_arff if kind == "arff" else sm.write_csv)(bags, args.destination, overwrite=args.overwrite)
    return bags


def run(args: Namespace) -> None:
    kind = _format(args)
    with _spooling_beside(args.destination):
        written = _to_store(args) if kind == "store" else _to_file(args, kind)
    text = (
        f"{args.destination} now has {len(written):,} bags"
        if args.append
        else f"Wrote {len(written):,} bags to {args.destination}"
    )
    show(args, sm.summarize(written), text)
