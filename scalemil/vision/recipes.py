"""Generators by name, and as the plain data that a store keeps of them."""

from typing import Any

import numpy as np

from scalemil.base.parameters import check_choice
from scalemil.errors import InputError
from scalemil.vision.blobs import SB, SBN, Row
from scalemil.vision.blobworld import Blobworld
from scalemil.vision.descriptors import LBP, SIFT
from scalemil.vision.generator import BagGenerator
from scalemil.vision.segmenters import JSEG, KMeansSeg, WavSeg
from scalemil.vision.windows import RegionProposals, SlidingWindows

GENERATORS: dict[str, type[BagGenerator]] = {
    "row": Row,
    "sb": SB,
    "sbn": SBN,
    "blobworld": Blobworld,
    "kmeansseg": KMeansSeg,
    "wavseg": WavSeg,
    "jseg": JSEG,
    "lbp": LBP,
    "sift": SIFT,
    "windows": SlidingWindows,
    "proposals": RegionProposals,
}


def as_generator(generator: Any, parameters: dict[str, Any] | None = None) -> BagGenerator:
    """A checked generator, from itself or from its name and `parameters`."""
    if not isinstance(generator, BagGenerator):
        name = generator.lower().replace("-", "") if isinstance(generator, str) else generator
        check_choice("generator", name, GENERATORS)
        generator = GENERATORS[name]()
        known = list(generator.get_params())
        for unknown in sorted((parameters or {}).keys() - known):
            raise InputError(f"{name} has no parameter {unknown!r}. Choose from: {', '.join(known)}.")
        generator.set_params(**parameters or {})
    generator.check()
    return generator


def recipe_of(generator: BagGenerator) -> dict[str, Any] | None:
    """The name and parameters, as JSON can hold them. None for one that holds the user's own code."""
    names = [name for name, kind in GENERATORS.items() if type(generator) is kind]
    parameters = generator.get_params() if names else {}
    if not names or any(map(callable, parameters.values())):
        return None
    return {
        "name": names[0],
        "parameters": {key: np.asarray(value).tolist() for key, value in parameters.items()},
    }


def feature_names(generator: BagGenerator, width: int) -> list[str] | None:
    """``sbn_0``, ``sbn_1``... The first also has any changed parameter, as in ``sbn_0 size=16``.

    Models and stores compare feature names, and so refuse bags that were made with other parameters. Windows
    and proposals get no names, because a box's features do not depend on how the box was chosen.
    """
    recipe = recipe_of(generator)
    if recipe is None or isinstance(generator, SlidingWindows | RegionProposals):
        return None
    names, usual = [f"{recipe['name']}_{at}" for at in range(width)], type(generator)().get_params()
    names[0] += "".join(
        f" {key}={value}" for key, value in recipe["parameters"].items() if value != usual[key]
    )
    return names
