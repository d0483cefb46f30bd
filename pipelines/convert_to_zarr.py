"""Convert one or more data sets of the same features into one store.

python pipelines/convert_to_zarr.py bags.zarr january.csv february.parquet --label active
"""

import argparse
from contextlib import nullcontext

from distributed import Client

import scalemil as sm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("store", help="a path, or a URL such as s3://bucket/bags.zarr")
parser.add_argument("sources", nargs="+")
parser.add_argument("--label", help="the column of labels")
parser.add_argument("--dtype", help="a smaller type to store, such as float32")
parser.add_argument("--scheduler", help="the address of a Dask cluster")
args = parser.parse_args()

# The store appears only if every source was written.
with (
    Client(args.scheduler) if args.scheduler else nullcontext(),
    sm.BagWriter(args.store, dtype=args.dtype) as writer,
):
    for source in args.sources:
        writer.extend(sm.open_bags(source, label=args.label))

print(sm.summarize(sm.open_bags(args.store)))
