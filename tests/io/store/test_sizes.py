import tracemalloc

import numpy as np

import scalemil as sm
from tests.stores import files_in, some_bags


def test_a_small_store_is_small(tmp_path):
    some_bags().to_zarr(tmp_path / "s")
    assert sum(map(len, files_in(tmp_path / "s").values())) < 10_000


def test_a_generator_is_never_held(tmp_path):
    def peak(n_bags):
        tracemalloc.start()
        stored = sm.write_zarr(
            ((np.full((50, 64), at), at % 2) for at in range(n_bags)), tmp_path / str(n_bags)
        )
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert stored[-1][0, 0] == n_bags - 1
        return most

    peak(1)
    assert peak(1200) < 1.2 * peak(300)
