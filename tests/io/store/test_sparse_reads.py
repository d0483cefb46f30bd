"""A few bags of a chunk are read as slices, and are checked all the same."""

import numpy as np
import pytest

import scalemil as sm
from scalemil.io.store import chunks

VALUES = np.random.default_rng(0).normal(size=(3000, 7, 50)).astype(np.float32)


@pytest.fixture
def stored(tmp_path):
    return sm.Bags.from_arrays(VALUES).to_zarr(tmp_path / "s")


def test_any_few_bags_are_read_without_their_whole_chunks(stored, monkeypatch):
    monkeypatch.delattr(chunks, "read_into")
    for index in np.random.default_rng(1).integers(len(VALUES), size=(20, 12)):
        assert np.array_equal(list(stored[index]), VALUES[index])
    for at in (0, 999, 1000, 1499, 1500, 2999):
        assert np.array_equal(stored[at], VALUES[at])


@pytest.mark.parametrize("read_before", [False, True])
@pytest.mark.parametrize("harm", ["missing", "short", "flipped"])
def test_harm_is_named_even_after_the_chunk_was_found_sound(stored, tmp_path, read_before, harm):
    chunk = tmp_path / "s/instances/c/0/0"
    data = bytearray(chunk.read_bytes())
    if read_before:
        stored[500]
    data[500 * VALUES[0].nbytes + 9] ^= harm == "flipped"
    chunk.unlink()
    if harm != "missing":
        chunk.write_bytes(data[:1000] if harm == "short" else data)
    with pytest.raises(sm.StoreError, match="instances/c/0/0 is"):
        stored[500]


def test_rows_appended_to_a_chunk_that_was_read(tmp_path):
    sm.write_zarr(iter(VALUES[:2000]), tmp_path / "s")[1999]
    grown = sm.write_zarr(iter(VALUES[2000:]), tmp_path / "s", append=True)
    assert np.array_equal(list(grown[[1999, 2000, 2500]]), VALUES[[1999, 2000, 2500]])
