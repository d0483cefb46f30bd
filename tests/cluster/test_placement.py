from collections import Counter

from scalemil.engine import executor


def test_kept_results_are_shared_out_evenly(watcher):
    futures = executor.submit(watcher, abs, range(-12, 0))
    assert watcher.gather(futures) == list(range(12, 0, -1))
    keys = [future.key for future in futures]
    places = watcher.run_on_scheduler(
        lambda dask_scheduler: [tuple(dask_scheduler.tasks[key].worker_restrictions) for key in keys]
    )
    assert Counter(places) == {(address,): 6 for address in watcher.nthreads()}
