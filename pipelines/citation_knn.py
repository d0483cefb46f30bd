"""Citation-kNN on many bags: a faiss index proposes neighbours, and exact distances rank them.

python pipelines/citation_knn.py train.zarr new.zarr predictions.csv
"""

import argparse
from contextlib import nullcontext

from distributed import Client

import scalemil as sm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train", help="labelled bags")
parser.add_argument("new", help="bags to predict")
parser.add_argument("predictions", help="a .csv or .parquet file")
parser.add_argument("--recall", type=float, default=0.99, help="the share of true neighbours to find")
parser.add_argument("--scheduler", help="the address of a Dask cluster")
args = parser.parse_args()

with Client(args.scheduler) if args.scheduler else nullcontext():
    model = sm.CitationKNN(method="approximate", recall=args.recall).fit(sm.open_bags(args.train))
    sm.write_predictions(model, sm.open_bags(args.new, unlabelled="keep"), args.predictions)

print(f"Chose the {model.metric_} distance. Recall on a sample was {model.neighbors_.recall_:.3f}.")
