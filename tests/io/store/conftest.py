import os

import pytest

import scalemil as sm


@pytest.fixture(scope="module")
def small_chunks():
    """Chunks and blocks of a few rows, so that a small store has every kind of boundary."""
    with pytest.MonkeyPatch.context() as patch, sm.config(block_size=700):
        patch.setattr("scalemil.io.store.contents.CHUNK_BYTES", 300)
        patch.setattr("scalemil.io.store.contents._COLUMN_CHUNK_BYTES", 1500)
        patch.setattr("scalemil.io.store.writing._MOST_WAITING_BAGS", 3)
        patch.setattr(os, "fsync", lambda handle: None)
        yield
