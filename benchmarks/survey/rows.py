"""The survey's results: a row, what follows from it, and the CSV file of rows."""

import csv
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, get_args

# The aim of a row is half of its peer's time, or this many times its limit.
PEER_AIM, LIMIT_AIM = 2, 10
# For the order of the table only: without it, fixed costs of milliseconds would fill the top.
LEAST_AIM_SECONDS = 0.05
MOST_GROWTH = 1.5
_SEVERITY = {"crashed": 3, "timed out": 2}


@dataclass
class Row:
    """`against` is a peer if there is a `their_status`, and otherwise a limit."""

    subject: str
    kind: str
    shape: str
    interface: str
    bags: int
    status: str
    seconds: float | None = None
    cpu_seconds: float | None = None
    against: str = ""
    their_status: str = ""
    their_seconds: float | None = None
    their_cpu_seconds: float | None = None
    accuracy: float | None = None
    their_accuracy: float | None = None
    peak_mb: float | None = None
    budget_mb: float | None = None
    growth: float | None = None
    order: int = 1
    machine: str = ""
    note: str = ""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.subject, self.shape, self.interface

    @property
    def speed(self) -> float | None:
        """Their time over ours. It is a lower bound if the peer was stopped."""
        return self.their_seconds / self.seconds if self.status == "ok" and self.their_seconds else None

    @property
    def gap(self) -> float | None:
        """Our time over the aim, so that above 1 is a miss."""
        if self.speed is None:
            return None
        aim = self.their_seconds / PEER_AIM if self.their_status else self.their_seconds * LIMIT_AIM
        return self.seconds / max(aim, LEAST_AIM_SECONDS)

    @property
    def behind(self) -> bool:
        return self.their_status == "ok" and self.speed is not None and self.speed < PEER_AIM

    @property
    def over_budget(self) -> bool:
        return self.peak_mb is not None and self.peak_mb > self.budget_mb

    @property
    def grows_too_fast(self) -> bool:
        return self.growth is not None and self.growth > MOST_GROWTH * 10 ** (self.order - 1)


def worst_first(rows: Iterable[Row]) -> list[Row]:
    """Crashes, time-outs, overruns of the budget and refusals, and then by gap."""

    def badness(row: Row) -> tuple[int, float]:
        return _SEVERITY.get(row.status, row.over_budget), math.inf if row.gap is None else row.gap

    return sorted(rows, key=badness, reverse=True)


def merged(*runs: Iterable[Row]) -> list[Row]:
    """A later row replaces an earlier one. Growth is the time a bag at 10x over that at the usual size."""
    rows = {row.key: row for run in runs for row in run}
    for row in rows.values():
        usual = rows.get((row.subject, "usual", row.interface))
        comparable = row.shape == "10x" and usual and row.status == usual.status == "ok"
        row.growth = row.seconds / usual.seconds / 10 if comparable and row.bags == 10 * usual.bags else None
    return list(rows.values())


def write(rows: Iterable[Row], path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, [field.name for field in fields(Row)], lineterminator="\n")
        writer.writeheader()
        for row in rows:
            writer.writerow(
                {name: f"{v:.4g}" if isinstance(v, float) else v for name, v in asdict(row).items()}
            )


def read(path: Path) -> list[Row]:
    def parse(text: str, kind: Any) -> Any:
        optional = get_args(kind)
        return (optional[0](text) if text else None) if optional else kind(text)

    with path.open(newline="") as file:
        return [Row(*(parse(line[f.name], f.type) for f in fields(Row))) for line in csv.DictReader(file)]
