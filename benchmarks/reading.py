"""Converting a long CSV table to a store: speed against pandas, and peak memory as the input grows.

At --scale 1 the speed part reads 1 GB, and the memory part 1 GB and 10 GB, which needs 30 GB of scratch disk.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import zarr

import scalemil as sm
from benchmarks.harness import WORKLOADS, Targets, arguments, run_measured, timed

_, SIZE, WIDTH, _, _ = WORKLOADS["many"]
TEMPLATE_BAGS = 2000
SCATTERED_BUDGET = 600e6


def write_table(path: Path, n_bytes: float, scattered: bool = False) -> None:
    """Bags of the workload "many" with six decimals. One set of rows is repeated under new ids."""
    bags = sm.make_bags(TEMPLATE_BAGS, SIZE, WIDTH)
    values, text = np.concatenate(list(bags)).astype(np.float64).round(6), pa.BufferOutputStream()
    owners = np.repeat(np.arange(len(bags)), bags.sizes)
    columns = {"bag": owners, "label": bags.labels[owners]} | {f"f{at}": values[:, at] for at in range(WIDTH)}
    pyarrow.csv.write_csv(pa.table(columns), text)
    header, *rows = text.getvalue().to_pybytes().splitlines(keepends=True)
    n_copies = max(1, round(n_bytes / sum(map(len, rows))))
    # Scattered, each bag has rows all through the file, and hardly ever two together.
    shuffled = [rows[at] for at in np.random.default_rng(0).permutation(len(rows))]
    with path.open("wb") as file:
        file.write(header)
        for part in [shuffled[at::SIZE] for at in range(SIZE)] if scattered else [rows]:
            for copy in range(n_copies):
                prefix = b"b%d-" % copy
                file.write(prefix + prefix.join(part))


def with_pandas(table: Path, store: Path, engine: str) -> int:
    """`read_csv`, `groupby` for the order, sizes and labels, and zarr with no compression."""
    frame = pd.read_csv(table, engine=engine)
    groups = frame.groupby("bag", sort=False)
    labels, order = groups["label"].first(), np.argsort(groups.ngroup().to_numpy(), kind="stable")
    values = frame.iloc[:, 2:].to_numpy()[order]
    root = zarr.open_group(store, mode="w")
    root.create_array("instances", data=values, chunks=(8192, WIDTH), compressors=None)
    root.create_array("offsets", data=np.concatenate([[0], groups.size().cumsum()]))
    root.create_array("labels", data=labels.to_numpy())
    root.create_array("ids", data=labels.index.to_numpy().astype(np.dtypes.StringDType()))
    return len(labels)


def speed(targets: Targets, scratch: Path, scale: float) -> None:
    table, ours, theirs = scratch / "speed.csv", scratch / "ours.zarr", scratch / "pandas.zarr"
    write_table(table, 1e9 * scale)
    size = table.stat().st_size / 1e6
    seconds, bags = timed(lambda: sm.open_bags(table).to_zarr(ours, overwrite=True), repeats=2)
    for engine in ("c", "pyarrow"):
        peer, n_bags = timed(lambda engine=engine: with_pandas(table, theirs, engine), repeats=2)
        assert n_bags == len(bags) and np.allclose(
            zarr.open_array(theirs / "instances")[: bags.sizes[0]], bags[0]
        )
        detail = f"{size:,.0f} MB: {seconds:.2f} s against {peer:.2f} s"
        if engine == "c":
            targets.at_least("CSV to store, times pandas", peer / seconds, 2, detail)
        else:
            targets.report("CSV to store, times pandas with engine='pyarrow'", peer / seconds, detail)


def converted(scratch: Path, n_bytes: float, *options: str, scattered: bool = False) -> tuple[int, str]:
    table, store = scratch / "memory.csv", scratch / "memory.zarr"
    write_table(table, n_bytes, scattered)
    seconds, peak = run_measured("-m", "scalemil", "convert", table, store, "--quiet", *options)
    detail = f"{table.stat().st_size / 1e9:.2f} GB in {seconds:.1f} s, peak {peak / 1e6:.0f} MB"
    table.unlink()
    shutil.rmtree(store)
    return peak, detail


def main() -> None:
    args, targets = arguments(__doc__, ["speed", "memory", "scattered"]), Targets()
    scratch = args.scratch / "reading"
    scratch.mkdir(exist_ok=True)
    try:
        if "speed" in args.parts:
            speed(targets, scratch, args.scale)
        if "memory" in args.parts:
            (small, first), (large, second) = (converted(scratch, size * args.scale) for size in (1e9, 1e10))
            targets.at_most(
                "Peak memory of convert, for ten times the input", large / small, 1.2, f"{first}; {second}"
            )
        if "scattered" in args.parts:
            peak, detail = converted(
                scratch, 2e9 * args.scale, "--memory", f"{SCATTERED_BUDGET:.0f}", scattered=True
            )
            targets.at_most(
                "Peak memory with scattered rows, share of the budget", peak / SCATTERED_BUDGET, 1, detail
            )
    finally:
        shutil.rmtree(scratch)
    targets.finish()


if __name__ == "__main__":
    main()
