from functools import partial

import numpy as np
import pytest

import scalemil as sm
from scalemil.engine import budget, caching


@pytest.mark.parametrize("spare", [0, 2**30])
def test_a_planned_block_is_held_only_while_the_budget_has_room(spare):
    load = caching.Cache(n_bags=10, spare=spare).wrap(partial(np.arange, 5), n_bags=1)
    with sm.config(memory=budget.used() + 2**29):
        first, second = load(), load()
    assert first.tolist() == second.tolist() == [0, 1, 2, 3, 4]
    assert (first is second) == (spare == 0)
