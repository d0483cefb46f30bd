"""`open_bags`: from a path or a table to the source that reads it."""

from pathlib import Path
from typing import Any

from scalemil.bags.collection import Bags
from scalemil.errors import InputError


def open_bags(data: Any, **options: Any) -> Bags:
    """Open a store as lazy `Bags`."""
    from scalemil.io.store.reading import StoreSource

    if not Path(data).exists():
        raise InputError(f"There is no file or folder {data}.")
    return Bags(StoreSource(Path(data)))
