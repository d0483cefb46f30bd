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
