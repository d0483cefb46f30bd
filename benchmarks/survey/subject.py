"""What the survey needs to know of a feature in order to time it."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from benchmarks.survey.shapes import LAYOUTS, SHAPES, Data

INTERFACES = ("list", "store", "cluster", "process")
_numbers = count()


@dataclass
class Case:
    """What one row is given. `memory` is set by a job that starts a process: its peak and its budget."""

    data: Data
    interface: str
    k: int | None
    folder: Path
    cleanup: ExitStack
    scheduler: str | None = None
    memory: tuple[int, int] | None = None

    def bags(self) -> Any:
        return self.data.arrays if self.interface == "list" else self.data.stored()

    def out(self, suffix: str) -> Path:
        """A path that nothing has used, in a folder that goes when the row ends."""
        return self.folder / f"{next(_numbers)}{suffix}"


#: Does what is not timed, and returns the job that is. A classifier's job returns its predictions.
Prepare = Callable[[Case], Callable[[], Any]]


@dataclass(frozen=True)
class Work:
    """The least work of a method: it reads the data `reads` times, and does `flops(case)` for each value."""

    about: str
    reads: float = 1
    flops: Callable[[Case], float] = lambda case: 0
    values: Callable[[Case], int] = lambda case: case.data.packed.values.size

    def count(self, case: Case) -> tuple[float, float]:
        """Operations, and bytes at 4 a value."""
        return self.values(case) * self.flops(case), self.values(case) * 4 * self.reads


@dataclass(frozen=True)
class Subject:
    """
    covers : the public names, or ``"scalemil COMMAND"``, that this stands for.
    peers : the likeliest to win comes first, since each is stopped at the best time so far.
    many : takes a shape's larger number of bags.
    k : the K of shapes that set none. None leaves the default.
    order : the job itself grows as bags to this power.
    scored : jobs return a class for each bag, whose accuracy shows that both sides learn.
    """

    name: str
    kind: str
    covers: tuple[str, ...]
    prepare: Prepare
    peers: Mapping[str, Prepare] = field(default_factory=dict)
    work: Work = field(default=Work("one read"))
    shapes: tuple[str, ...] = LAYOUTS
    interfaces: tuple[str, ...] = INTERFACES[:3]
    many: bool = False
    k: int | None = None
    order: int = 1
    scored: bool = False

    def n_bags(self, shape: str, scale: float) -> int:
        n_bags = SHAPES[shape].many if self.many else SHAPES[shape].few
        return n_bags if shape == "small" else max(20, round(n_bags * scale))
