"""Choose the codebook's size and C by cross-validation.

dask-ml fits each step of a pipeline once for all the settings that follow it, so every C shares a codebook.

python pipelines/search_with_dask_ml.py bags.zarr model.smil --components 4 16 --C 0.1 1 10
"""

import argparse
from contextlib import nullcontext

from dask_ml.model_selection import GridSearchCV
from distributed import Client
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.pipeline import Pipeline

import scalemil as sm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("model", help="the file for the best model")
parser.add_argument("--components", type=int, nargs="+", default=[2, 8, 16])
parser.add_argument("--C", type=float, nargs="+", default=[0.1, 1, 10])
parser.add_argument("--folds", type=int, default=3)
parser.add_argument("--scheduler", help="the address of a Dask cluster")
args = parser.parse_args()

with Client(args.scheduler) if args.scheduler else nullcontext():
    bags = sm.open_bags(args.data)
    splitter = StratifiedKFold if bags.groups is None else StratifiedGroupKFold
    search = GridSearchCV(
        Pipeline([("encode", sm.FisherEncoder()), ("classify", sm.LinearClassifier())]),
        {"encode__n_components": args.components, "classify__C": args.C},
        cv=splitter(args.folds, shuffle=True, random_state=0),
        scoring="balanced_accuracy",
    )
    search.fit(bags, bags.labels, groups=bags.groups)

sm.save_model(search.best_estimator_, args.model)
print(f"{search.best_params_} has a balanced accuracy of {search.best_score_:.3f}")
