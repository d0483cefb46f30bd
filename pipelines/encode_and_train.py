"""Codebook, codes, linear model and predictions, as separate steps. `sm.MIFV` does them in one.

python pipelines/encode_and_train.py train.zarr new.zarr results
"""

import argparse
from contextlib import nullcontext
from pathlib import Path

from distributed import Client
from sklearn.pipeline import make_pipeline

import scalemil as sm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train", help="labelled bags")
parser.add_argument("new", help="bags to predict")
parser.add_argument("folder", type=Path, help="for model.smil and predictions.parquet")
parser.add_argument("--components", type=int, default=16)
parser.add_argument("--scheduler", help="the address of a Dask cluster")
args = parser.parse_args()
args.folder.mkdir(exist_ok=True)

with Client(args.scheduler) if args.scheduler else nullcontext():
    train = sm.open_bags(args.train)
    # k-means and EM on a sample, and then one step of EM over every instance.
    encoder = sm.FisherEncoder(args.components, refine=1).fit(train)
    # For stored bags this is a lazy Dask array, which dask-ml's estimators take too.
    codes = encoder.transform(train)
    model = make_pipeline(encoder, sm.LinearClassifier().fit(codes, train.labels))
    sm.save_model(model, args.folder / "model.smil")
    sm.write_predictions(
        model, sm.open_bags(args.new, unlabelled="keep"), args.folder / "predictions.parquet"
    )

print(f"Trained on {codes.shape[0]:,} codes of {codes.shape[1]:,} values. The results are in {args.folder}.")
