"""Output files that appear whole or not at all, and never replace a file unasked."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from scalemil.errors import StoreError


def check_writable(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Call this before the work whose result goes to `path`, so that a refusal wastes nothing."""
    target = Path(path)
    if target.is_dir():
        raise StoreError(f"{path} is a folder. Give the name of a file.")
    if target.exists() and not overwrite:
        raise StoreError(f"{path} already exists. Choose another name, or pass --overwrite (overwrite=True).")
    if not target.parent.is_dir():
        raise StoreError(f"Cannot write {path}: there is no folder {target.parent}.")


@contextmanager
def output_file(path: str | os.PathLike[str], overwrite: bool) -> Iterator[BinaryIO]:
    check_writable(path, overwrite)
    draft = Path(path).with_name(f".{Path(path).name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
