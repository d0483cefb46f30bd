"""From a folder of images with a sub-folder a class, to a classifier and a box in each image.

    python pipelines/images_to_boxes.py OUT [--images FOLDER] [--scheduler ADDRESS]

Without --images it makes scenes in which one class has a handwritten 3. OUT gets bags.zarr, model.smil,
boxes.parquet and boxes.png. No box is used in training.
"""

import argparse
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client
from PIL import Image

import scalemil as sm
from scalemil import vision


def contact_sheet(pictures: list[Image.Image], columns: int = 4) -> Image.Image:
    width, height = np.max([picture.size for picture in pictures], axis=0) + 4
    sheet = Image.new("RGB", (columns * width, -(-len(pictures) // columns) * height), "white")
    for at, picture in enumerate(pictures):
        sheet.paste(picture, (at % columns * width + 2, at // columns * height + 2))
    return sheet


def run(images: Path, out: Path) -> None:
    # Workers decode the images and propose regions. The bags stream into the store.
    bags = vision.image_bags(images, vision.RegionProposals(), out=out / "bags.zarr")
    held_out = np.random.default_rng(0).permutation(len(bags)) % 5 == 0
    training = bags[~held_out]
    model = sm.MultiFoldMIL().fit(training)
    sm.save_model(model, out / "model.smil")
    print(f"Accuracy on held-out images: {model.score(bags[held_out]):.3f}")

    # `whole` grows a telling part, such as the coffee in a cup, to the outline that recurs around it.
    found = vision.locate(model, bags, whole=training)
    table = vision.detection_table(found, bags.ids).append_column("prediction", pa.array(model.predict(bags)))
    pq.write_table(table, out / "boxes.parquet")
    truth = vision.read_boxes(images / "boxes.csv", bags.ids) if (images / "boxes.csv").exists() else None
    if truth:
        print(f"CorLoc {vision.corloc(found, truth):.3f}, AP {vision.average_precision(found, truth):.3f}")

    # The first held-out images of the class that holds the object, or of any class if there are several.
    sought = model.classes_ if model.positive_ is None else model.classes_[[model.positive_]]
    shown = np.flatnonzero(held_out & np.isin(bags.labels, sought))[:8]
    drawn = vision.overlays(
        model, bags[shown], whole=training, truth=truth and [truth[at] for at in shown], side=200
    )
    contact_sheet([picture for _, picture in drawn]).save(out / "boxes.png")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path, help="a new folder for the results")
    parser.add_argument("--images", type=Path, help="true boxes in its boxes.csv, if any, are used to score")
    parser.add_argument("--scheduler", help="the address of a Dask cluster (default: threads)")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    if args.images is None:
        vision.make_scenes(300, target=3).save(args.out / "images")
    with Client(args.scheduler) if args.scheduler else nullcontext():
        run(args.images or args.out / "images", args.out)


if __name__ == "__main__":
    main()
