"""The store: scanning it, reading it in random order, and writing it from a generator.

python -m benchmarks.store
"""

import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import zarr

import scalemil as sm
from benchmarks.harness import WORKLOADS, Targets, arguments, run_measured, timed, workload

BLOCK_BYTES = 8 * 2**20
WRITE_FROM_A_GENERATOR = """
import sys, numpy as np, scalemil as sm
bag = np.random.default_rng(0).normal(size=(200, 64)).astype("float32")
bags = ((bag + at, at % 2, f"bag-{at}") for at in range(int(sys.argv[1])))
sm.write_zarr(bags, sys.argv[2], overwrite=True)
"""


def scan(targets: Targets, scratch: Path, name: str, scale: float) -> None:
    """On one thread, from the page cache. Our blocks are checksummed, and checked for NaN."""
    bags = workload(name, scratch, max(1, int(WORKLOADS[name][0] * scale)))
    folder = Path(bags.source.name, "instances")
    files = [file for file in (folder / "c").rglob("*") if file.is_file()]
    edges = np.unique(np.linspace(0, len(bags), bags.nbytes // BLOCK_BYTES + 2).astype(int))
    buffer, array = bytearray(files[0].stat().st_size), zarr.open_array(folder, mode="r")

    def plain() -> None:
        for file in files:
            with file.open("rb") as opened:
                opened.readinto(buffer)

    def ours() -> int:
        return sum(bags.loader(np.arange(*span))().values.nbytes for span in pairwise(edges))

    def with_zarr() -> int:
        return sum(array[start:stop].nbytes for start, stop in pairwise(bags.source.offsets[edges]))

    (read, _), (seconds, n_bytes), (by_zarr, _) = timed(plain, 3), timed(ours, 3), timed(with_zarr, 2)
    assert n_bytes == bags.nbytes
    speed, share = n_bytes / seconds / 1e9, read / seconds
    detail = f"{speed:.1f} GB/s, {share:.0%} of a plain read, {by_zarr / seconds:.1f}x zarr"
    targets.at_least(
        f"Scan of {name}: the better of GB/s / 3 and share / 60%", max(speed / 3, share / 0.6), 1, detail
    )


def shuffled(targets: Targets, scratch: Path, scale: float) -> None:
    """Bags in random order, so that every block wants a few rows of every chunk."""
    bags = workload("many", scratch, max(1, int(WORKLOADS["many"][0] * scale)))
    view = bags[np.random.default_rng(0).permutation(len(bags))]
    seconds, n_bytes = timed(lambda: sum(bag.nbytes for bag in view), 2)
    targets.report("Reading bags in random order: GB/s", n_bytes / seconds / 1e9, f"{seconds:.1f} s")
    some, offsets = view.index[:2000], bags.source.offsets
    array = zarr.open_array(Path(bags.source.name, "instances"), mode="r")
    ours, _ = timed(lambda: [bags[at] for at in some], 2)
    theirs, _ = timed(lambda: [array[offsets[at] : offsets[at + 1]] for at in some], 2)
    targets.at_least(
        "One bag at a time, times zarr", theirs / ours, 2, f"{ours / len(some) * 1e6:.0f} µs a bag"
    )


def stream(targets: Targets, scratch: Path, scale: float) -> None:
    path, peaks = scratch / "streamed.zarr", []
    for n_bags in (int(20_000 * scale), int(80_000 * scale)):
        seconds, peak = run_measured("-c", WRITE_FROM_A_GENERATOR, n_bags, path)
        size = sm.open_bags(path).nbytes
        targets.report(
            f"Writing {size / 1e9:.1f} GB from a generator: peak MB", peak / 1e6, f"{seconds:.1f} s"
        )
        peaks.append(peak)
        shutil.rmtree(path)
    targets.at_most("Peak memory at four times the bags, as a ratio", peaks[1] / peaks[0], 1.1)


if __name__ == "__main__":
    args, targets = arguments(__doc__, ["scan", "shuffled", "stream"]), Targets()
    if "scan" in args.parts:
        for name in ("many", "slides"):
            scan(targets, args.scratch, name, args.scale)
    if "shuffled" in args.parts:
        shuffled(targets, args.scratch, args.scale)
    if "stream" in args.parts:
        stream(targets, args.scratch, args.scale)
    targets.finish()
