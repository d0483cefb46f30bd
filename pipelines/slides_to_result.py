"""From a folder with one feature file a slide to a report, a model and each slide's key patches.

The folder is read in place. The table has columns such as case_id, slide_id and label.

python pipelines/slides_to_result.py features/ labels.csv results --group case_id
"""

import argparse
import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from distributed import Client

import scalemil as sm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("features", help="a folder of .h5, .npy or .npz files")
parser.add_argument("labels", help="a table with a row a slide")
parser.add_argument("folder", type=Path, help="for the results")
parser.add_argument("--group", help="the column of patients, whose slides stay in one fold")
parser.add_argument("--folds", type=int, default=5)
parser.add_argument("--scheduler", help="the address of a Dask cluster")
args = parser.parse_args()
args.folder.mkdir(exist_ok=True)

with Client(args.scheduler) if args.scheduler else nullcontext():
    slides = sm.open_bags(args.features, labels=args.labels, group=args.group)
    models = {"mifv": sm.MIFV(), "pooling": sm.PoolingClassifier()}
    evaluation = sm.evaluate(slides, models, folds=args.folds)
    evaluation.save_report(args.folder / "report.html")
    evaluation.save_predictions(args.folder / "held-out.csv")

    model = models[evaluation.best].fit(slides)
    sm.save_model(model, args.folder / "model.smil")
    patches = {}
    for at, best in enumerate(model.key_instances(slides, k=10)):
        slide, places = slides[at : at + 1], np.asarray(best)
        if "coords" in slides.source.instance_columns:
            places = slide.instance_column("coords")[places]
        patches[slide.ids[0]] = places.tolist()

with (args.folder / "key-patches.json").open("x") as file:
    json.dump(patches, file)
print(f"{evaluation.best} did best: {evaluation.results}")
