"""Counting what a job asks of the engine, for estimates made from a trial run."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

_open: list[dict[str, list[float]]] = []


def note(what: str, amount: float) -> None:
    for amounts in _open:
        amounts[what].append(amount)


@contextmanager
def tally() -> Iterator[dict[str, list[float]]]:
    """Yields growing lists: the bags of each ``pass``, and the bytes ``kept`` or ``required``."""
    _open.append(defaultdict(list))
    try:
        yield _open[-1]
    finally:
        _open.pop()
