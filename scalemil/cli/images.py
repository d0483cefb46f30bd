"""The options that read DATA as a folder of images, and the pictures for a report."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from scalemil.cli.estimators import parse_settings
from scalemil.cli.printing import note
from scalemil.errors import InputError

if TYPE_CHECKING:
    from scalemil.bags.collection import Bags

GENERATORS = "row, sb, sbn, blobworld, kmeansseg, wavseg, jseg, lbp, sift, windows, proposals"
_TABLE_OPTIONS = ("bag", "label", "group", "ignore", "label_separator", "raw_labels", "delimiter", "encoding")
_LABELS_UNUSED = ("predict", "explain", "encode", "neighbors", "locate")
_N_FIGURES = 6
_MOST_TRAINING_BAGS = 2000


def add_image_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "image options", "For a folder of images, with a sub-folder a class or --labels."
    )
    group.add_argument("--generator", metavar="NAME", help=f"how an image becomes a bag: {GENERATORS}")
    group.add_argument(
        "--generator-set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a parameter of the generator, such as size=16; may be repeated",
    )
    group.add_argument("--skip-damaged", action="store_true", help="leave out images that cannot be read")


def open_images(args: Namespace, path: str | None = None, out: str | None = None) -> "Bags":
    """The bags of the images in DATA, or in `path`: in memory, or streamed into a store at `out`."""
    from scalemil.vision import image_bags
    from scalemil.vision.recipes import as_generator

    options: dict[str, Any] = {
        name: getattr(args, name, None) for name in (*_TABLE_OPTIONS, "unlabelled", "extra_labels")
    }
    if args.command in _LABELS_UNUSED:
        options |= {"unlabelled": options["unlabelled"] or "keep", "extra_labels": True}
    if out is not None:
        options |= {name: getattr(args, name) for name in ("overwrite", "append", "dtype") if name in args}
    generator = as_generator(args.generator, parse_settings(args.generator_set))
    bags = image_bags(
        path or args.data, generator, labels=args.labels, out=out, skip_damaged=args.skip_damaged, **options
    )
    for line in bags.source.notes:
        note(args, line)
    return bags


def report_figures(args: Namespace, bags: "Bags", model: Any) -> list[tuple[str, bytes]]:
    """Titled PNG overlays of a few images that a clone of `model` was not trained on; none for other data."""
    if "box" not in bags.source.instance_columns or not getattr(bags.source, "attributes", {}).get("images"):
        return []
    try:
        return _held_out_figures(bags, model, args.seed)
    except (InputError, ImportError) as error:
        note(args, f"The report has no pictures: {error}")
        return []


def _held_out_figures(bags: "Bags", model: Any, seed: int) -> list[tuple[str, bytes]]:
    import numpy as np
    from sklearn.base import clone

    from scalemil.bags.columns import is_missing
    from scalemil.vision.pictures import image_folder, overlays, png_bytes

    folder, labels = image_folder(bags), np.asarray(bags.labels)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(~is_missing(labels)))
    groups = order if bags.groups is None else np.unique(bags.groups[order], return_inverse=True)[1]
    apart = np.isin(groups, list(dict.fromkeys(groups.tolist()))[::5])
    held, rest = order[apart], order[~apart]
    fitted = clone(model).fit(bags[np.sort(rest[:_MOST_TRAINING_BAGS])])
    if getattr(fitted, "positive_", None) is not None:
        held = held[np.argsort(labels[held] != fitted.classes_[fitted.positive_], kind="stable")]
    shown = bags[np.sort(held[:_N_FIGURES])]
    truths, predicted = labels[np.sort(held[:_N_FIGURES])].tolist(), fitted.predict(shown).tolist()
    return [
        (f"{shown.ids[at]} (held out): labelled {truths[at]}, predicted {predicted[at]}", png_bytes(picture))
        for at, picture in overlays(fitted, shown, folder, side=320)
    ]
