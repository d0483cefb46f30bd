"""How to read a source: the keywords of `open_bags`, and the limits on what is read."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from scalemil.errors import InputError

MOST_FEATURES = 2**20
MOST_TEXT_COLUMNS = 100_000
MOST_VALUES_A_BAG = 2**31 - 1
LONGEST_LINE = 128 * 2**20

Column = str | int
Columns = Column | Sequence[Column]


@dataclass(frozen=True)
class Options:
    """`open_bags` describes each field."""

    bag: Column | None = None
    label: Columns | Literal[False] | None = None
    group: Column | None = None
    labels: Any = None
    features: Columns | None = None
    ignore: Columns | None = None
    coords: Columns | None = None
    keep: Columns | None = None
    instance_label: Column | None = None
    instance_labels: Any = None
    max_label: bool = False
    label_separator: str | None = None
    raw_labels: bool = False
    unlabelled: str = "error"
    extra_labels: bool = False
    skip_empty: bool = False
    dtype: Any = None
    n_features: int | None = None
    zero_based: bool = False
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    @classmethod
    def checked(cls, given: dict[str, Any]) -> "Options":
        known = [field.name for field in fields(cls)]
        if unknown := sorted(given.keys() - known):
            raise InputError(f"open_bags has no option {unknown[0]!r}. It has: {', '.join(known)}.")
        given = {name: value for name, value in given.items() if value is not None}
        if "dtype" in given:
            given["dtype"] = _number_type(given["dtype"])
        if "delimiter" in given:
            spelled = {"tab": "\t", "\\t": "\t", "space": " "}
            given["delimiter"] = spelled.get(given["delimiter"], given["delimiter"])
        options = cls(**given)
        if options.unlabelled not in ("error", "keep", "skip"):
            raise InputError(f"unlabelled must be 'error', 'keep' or 'skip', not {options.unlabelled!r}.")
        if options.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {options.decimal!r}.")
        if options.delimiter is not None and (
            len(options.delimiter.encode()) != 1 or options.delimiter in '"\r\n'
        ):
            raise InputError(f"delimiter must be one character, 'tab' or 'space', not {options.delimiter!r}.")
        if options.label_separator == "":
            raise InputError("label_separator must not be empty.")
        try:
            codecs.lookup(options.encoding or "utf-8")
        except LookupError:
            raise InputError(f"There is no encoding {options.encoding!r}. Try utf-8 or cp1252.") from None
        return options


def _number_type(name: Any) -> np.dtype:
    try:
        dtype = np.dtype(name)
    except TypeError:
        dtype = np.dtype(object)
    if dtype.kind not in "fiu" or dtype.itemsize > 8:
        raise InputError(f"dtype must be a number type such as float32, float16 or uint8, not {name!r}.")
    return dtype


def check_limit(origin: str, count: int, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise InputError(f"{origin} has {count:,} {what}, and the limit is {limit:,}. {remedy}")


def check_width(origin: str, n_features: int) -> None:
    if n_features < 1:
        raise InputError(f"{origin} has no features. Name them with --features.")
    check_limit(origin, n_features, MOST_FEATURES, "features", "Hash or select features first.")


def listed(names: Sequence[Any], most: int = 6) -> str:
    """A few names, for a message."""
    shown = ", ".join(repr(str(name)[:60]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "") or "nothing"
