"""The sizes and shapes of the survey, and their data."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

import scalemil as sm

SEED = 7919
GIANT_BAG = 500_000


@dataclass(frozen=True)
class Shape:
    """`few` bags go to subjects that iterate, compare pairs or parse text, and `many` to the others."""

    few: int
    many: int
    instances: int = 14
    features: int = 48
    classes: int = 2
    k: int | None = None
    giant: bool = False
    shuffled: bool = False


SHAPES = {
    "small": Shape(70, 70),
    "usual": Shape(300, 3000),
    "10x": Shape(3000, 30_000),
    "narrow": Shape(600, 12_000, features=3),
    "wide": Shape(40, 200, instances=8, features=4096),
    "singles": Shape(1500, 30_000, instances=1),
    "giant": Shape(120, 120, features=8, giant=True),
    "k1": Shape(300, 3000, k=1),
    "k256": Shape(400, 1500, k=256),
    "classes": Shape(400, 1500, instances=8, features=20, classes=50),
    "shuffled": Shape(600, 30_000, shuffled=True),
}
SIZES = ("small", "usual", "10x")
LAYOUTS = (*SIZES, "narrow", "wide", "singles", "giant")


class Packed(NamedTuple):
    """Bag i is ``values[offsets[i] : offsets[i + 1]]``."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, arrays: list[np.ndarray]) -> "Packed":
        return cls(np.concatenate(arrays), np.cumsum([0, *map(len, arrays)]))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def arrays(self) -> list[np.ndarray]:
        return [self.values[start:stop] for start, stop in pairwise(self.offsets)]

    def between(self, start: int, stop: int) -> "Packed":
        offsets = self.offsets[start : stop + 1]
        return Packed(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])


class Data:
    """The bags of one shape. Models fit on the first `n_train`, and predict all."""

    def __init__(self, shape: Shape, n_bags: int, folder: Path) -> None:
        self.shape, self.n_bags, self.folder = shape, n_bags, folder
        self.n_train = n_bags * 4 // 5
        folder.mkdir(parents=True, exist_ok=True)
        made = self._make(n_bags)
        self.arrays, self.labels = [bag.copy() for bag in made], made.labels.copy()
        if shape.giant:
            spare = self._make(GIANT_BAG // shape.instances * 3)
            self.arrays[n_bags // 3] = np.concatenate(list(spare[spare.labels == 1]))[:GIANT_BAG].copy()
            self.labels[n_bags // 3] = 1

    def _make(self, n_bags: int) -> sm.Bags:
        shape = self.shape
        world = {"n_clusters": 21, "witness_rate": 0.25, "separation": 4.5, "random_state": SEED}
        return sm.make_bags(n_bags, shape.instances, shape.features, n_classes=shape.classes, **world)

    @cached_property
    def packed(self) -> Packed:
        return Packed.of(self.arrays)

    @property
    def store_path(self) -> Path:
        path = self.folder / "bags.zarr"
        if not path.exists():
            order = np.argsort(self._places)
            sm.Bags.from_arrays([self.arrays[at] for at in order], self.labels[order]).to_zarr(path)
        return path

    def stored(self) -> sm.Bags:
        """The same bags in the same order, which under `shuffled` is not the store's."""
        bags = sm.open_bags(self.store_path)
        return bags[self._places] if self.shape.shuffled else bags

    @property
    def _places(self) -> np.ndarray:
        places = np.arange(self.n_bags)
        return np.random.default_rng(SEED).permutation(places) if self.shape.shuffled else places
