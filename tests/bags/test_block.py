import numpy as np
import pytest

import scalemil as sm
from scalemil.bags.block import offsets_of, order_in_bags, places_in_bags


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_order_in_bags_is_a_stable_sort_by_bag_and_key(dtype):
    random = np.random.default_rng(0)
    sizes = np.array([1, 128, 129, 3000, *random.integers(1, 40, 50)])
    keys = random.integers(-9, 9, sizes.sum()).astype(dtype)
    if keys.dtype.kind == "f":
        keys[::7], keys[::11] = np.nan, -np.inf
    expected = np.lexsort((keys, np.repeat(np.arange(len(sizes)), sizes)))
    np.testing.assert_array_equal(order_in_bags(keys, offsets_of(sizes)), expected)


def test_places_in_bags_count_from_each_start():
    assert places_in_bags(np.array([2, 1, 3])).tolist() == [0, 1, 0, 0, 1, 2]


@pytest.mark.parametrize("layout", [np.asfortranarray, lambda bag: np.repeat(bag, 2, axis=1)[:, ::2]])
def test_a_block_joins_arrays_of_any_layout(layout):
    bags = list(np.random.default_rng(0).normal(size=(5, 4, 3)))
    joined = sm.Bags.from_arrays([*bags[:2], *map(layout, bags[2:])]).loader(np.arange(5))().values
    np.testing.assert_array_equal(joined, np.concatenate(bags))
