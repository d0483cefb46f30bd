"""Checks on parameters, with messages that name the parameter and what it takes."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from scalemil.errors import InputError


def _refuse(name: str, wanted: str, value: Any, also: Collection[Any] = ()) -> InputError:
    return InputError(f"{name} must be {' or '.join([wanted, *map(repr, also)])}, not {value!r}.")


def _among(value: Any, options: Collection[Any]) -> bool:
    return isinstance(value, str | bool | None) and value in options


def check_count(name: str, value: Any, least: int = 1, also: Collection[Any] = ()) -> None:
    if not _among(value, also) and (
        isinstance(value, bool) or not isinstance(value, Integral) or value < least
    ):
        raise _refuse(name, f"a whole number of at least {least}", value, also)


def check_positive(name: str, value: Any, also: Collection[Any] = ()) -> None:
    if not _among(value, also) and not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise _refuse(name, "a positive number", value, also)


def check_choice(name: str, value: Any, options: Collection[Any]) -> None:
    if not _among(value, options):
        raise _refuse(name, "one of " + ", ".join(map(repr, options)), value)


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise _refuse(name, "True or False", value)


def as_list(value: Any) -> list[Any]:
    """The items of a parameter that takes one value or several."""
    return np.ravel(np.array(value, object)).tolist()


def seed_from(random_state: Any) -> int:
    """One number from which a fit derives all of its randomness."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if not isinstance(random_state, np.random.Generator):
        check_count("random_state", random_state, least=0, also=[None])
    return int(np.random.default_rng(random_state).integers(2**31))
