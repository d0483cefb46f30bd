import os
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scalemil as sm
from scalemil.engine import executor, journal
from scalemil.engine.planning import plan_blocks


def pair(a, b):
    return a, b


def total(block):
    return block.values.sum(axis=0)


@given(st.integers(1, 70), st.sampled_from([1, 2, 4, 16]))
def test_the_tree_of_sums_is_the_same_however_tasks_share_it(n_parts, size):
    level = list(range(n_parts))
    groups = [level[at : at + size] for at in range(0, n_parts, size)]
    while len(level) > 1:
        level = [
            tuple(level[at : at + 2]) if at + 1 < len(level) else level[at] for at in range(0, len(level), 2)
        ]
    assert executor.run(lambda group: executor.fold(pair, group), groups, combine=pair) == level


def test_workers_change_the_tasks_and_not_one_bit_of_a_sum():
    bags, sums, n_tasks = sm.make_bags(3000, 5, 4).load(), set(), set()
    for workers in (1, 2, 7):
        with sm.config(workers=workers, block_size=2000):
            blocks = plan_blocks(bags)
            n_tasks.add(len(blocks.groups))
            sums.add(blocks.reduce(total).tobytes())
    assert (len(n_tasks), len(sums)) == (3, 1)


def test_no_task_outlives_a_failed_pass():
    started, running = threading.Event(), []

    def task(fails):
        if fails:
            started.wait(30)
            raise ValueError("planted")
        running.append(True)
        started.set()
        try:
            for _ in range(30_000):
                executor.stop_if_asked()
                time.sleep(0.001)
            running.append("was never stopped")
        finally:
            running.remove(True)

    with sm.config(workers=2), pytest.raises(ValueError, match="planted"):
        executor.run(task, [False, True])
    assert not running


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Runs passes with some arguments and is then interrupted. Returns those that were really computed."""
    monkeypatch.setattr(journal, "LEAST_SECONDS", 0)

    def run(arguments, key="job"):
        computed = []
        with pytest.raises(KeyboardInterrupt), journal.opened(tmp_path / "journal", key) as opened:
            for value in arguments:
                (found,) = opened.remember(
                    value, lambda value=value: computed.append(value) or [np.full(9, value)]
                )
                assert found.tolist() == [value] * 9 and found.flags.writeable
            raise KeyboardInterrupt
        return computed

    return run


def test_a_journal_replays_until_the_job_strays(job):
    assert job([1, 2, 3]) == [1, 2, 3]
    assert job([1, 2, 3, 4]) == [4]
    assert job([1, 9, 3]) == [9, 3]
    assert job([1], key="other") == [1]


@pytest.mark.parametrize("harm", [lambda data: data[:-1], lambda data: data[:-1] + b"!", lambda data: b""])
def test_a_damaged_entry_is_computed_again(job, tmp_path, harm):
    job([1])
    (entry,) = (tmp_path / "journal").iterdir()
    entry.write_bytes(harm(entry.read_bytes()))
    assert job([1]) == [1]


@pytest.mark.skipif(os.name != "posix", reason="permissions")
def test_a_journal_that_others_could_write_is_not_read(job, tmp_path):
    job([1])
    (tmp_path / "journal").chmod(0o777)
    assert job([1]) == [1]


def test_a_small_bare_number_is_not_taken_for_bytes():
    with pytest.raises(sm.InputError, match="2GB"):
        sm.config(memory="2")


def test_small_persisted_blocks_leave_the_cluster_and_sum_alike(client):
    bags = sm.make_bags(300, 5, 4).load()
    with sm.config(block_size=15_000):
        blocks = plan_blocks(bags)
        small, large = blocks.persist(bags.nbytes), blocks.persist(10 * bags.nbytes)
        assert small.client is None and large.client is client and len(small.groups) > 1
        assert small.reduce(total).tobytes() == large.reduce(total).tobytes()
