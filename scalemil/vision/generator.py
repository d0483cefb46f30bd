"""What all bag generators share: from a function on one image's pixels to a scikit-learn transformer."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from scalemil.bags.collection import Bags
from scalemil.base.estimator import Estimator
from scalemil.base.parameters import check_count
from scalemil.engine import budget
from scalemil.vision.boxes import scaled_boxes
from scalemil.vision.reading import Size, read_resized

# Smaller images are enlarged, so that every cell and window holds some pixels.
LEAST_SIDE = 32
_WORK_BYTES_A_PIXEL = 400


@dataclass(frozen=True)
class Instances:
    """The bag of one image.

    `features` is (instances, width). `boxes` is (instances, 4): x0, y0, x1, y1 in pixels of the upright
    image, with x1 and y1 just outside. From a segmentation, `regions` covers the image, at the size that it
    was segmented in, with each pixel's instance or -1.
    """

    features: np.ndarray
    boxes: np.ndarray
    regions: np.ndarray | None = None


class BagGenerator(Estimator):
    """Call a generator on one image for its `Instances`, or `transform` many into `Bags`.

    A subclass writes `_describe`. Generators learn nothing, so they need no `fit`, and none is random.
    """

    max_side: Any

    def _describe(self, pixels: np.ndarray) -> Instances:
        """The instances of float32 RGB `pixels` from 0 to 1, with boxes in those pixels."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise an error about any parameter that cannot be used."""
        check_count("max_side", self.max_side, least=LEAST_SIDE)

    def _working_size(self, width: int, height: int) -> Size:
        return fitted_size(width, height, self.max_side)

    def __call__(self, image: Any) -> Instances:
        self.check()
        return self.generate(image)

    def generate(self, image: Any) -> Instances:
        """As calling the generator, once its parameters have been checked."""
        pixels, size = read_resized(image, self._affordable_size)
        found = self._describe(pixels)
        boxes = scaled_boxes(found.boxes, pixels.shape[1::-1], size)
        return replace(found, features=found.features.astype(np.float32, copy=False), boxes=boxes)

    def _affordable_size(self, width: int, height: int) -> Size:
        size = self._working_size(width, height)
        job = f"Describing an image at {size[0]} × {size[1]} pixels"
        budget.require(_WORK_BYTES_A_PIXEL * size[0] * size[1], job, "work at a smaller size")
        return size

    def fit(self, X: Any = None, y: Any = None) -> Self:
        self.check()
        return self

    def transform(self, X: Any) -> Bags:
        """`image_bags` of a folder, or of a list of files or arrays."""
        from scalemil.vision.converting import image_bags

        return image_bags(X, self)

    def __sklearn_is_fitted__(self) -> bool:
        return True


def fitted_size(width: int, height: int, max_side: int) -> Size:
    factor = min(1, max_side / max(width, height))
    factor = max(factor, min(LEAST_SIDE / min(width, height), max_side / max(width, height)))
    return max(LEAST_SIDE, round(width * factor)), max(LEAST_SIDE, round(height * factor))
