"""Checks, made before a job starts, that every worker of the cluster can do its part."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from scalemil.bags.collection import Bags
from scalemil.bags.source import Source
from scalemil.engine import executor
from scalemil.errors import InputError

_seen_by: WeakKeyDictionary[Source, str] = WeakKeyDictionary()


def _complaint(probe: Callable[[], Any]) -> str | None:
    try:
        probe()
    except (OSError, InputError) as error:
        return str(error)
    return None


def require_shared(probe: Callable[[], Any], what: str) -> None:
    """Run `probe`, which reads from `what`, on each worker. If it fails here too, that error is raised."""
    if not (client := executor.active_client()):
        return
    addresses = list(client.nthreads())
    # Not `client.run`, which would stall a worker's event loop. A worker that leaves is stood in for.
    futures = [
        client.submit(partial(_complaint, probe), workers=[at], allow_other_workers=True, pure=False)
        for at in addresses
    ]
    with executor.losses_explained():
        complaints = client.gather(futures)
    for address, complaint in zip(addresses, complaints, strict=True):
        if complaint:
            probe()
            raise InputError(
                f"The worker at {address} cannot see {what}, which this machine can. Use a path that is the "
                f"same on every worker, or a URL such as s3://. The worker said: {complaint}"
            )


def require_readable(bags: Bags) -> None:
    """Workers read their own blocks, so each must be able to read a bag. Asked once of a source."""
    source, client = bags.source, executor.active_client()
    if client and not source.in_memory and _seen_by.get(source) != client.id:
        require_shared(source.reader(bags[:1].index), source.name)
        _seen_by[source] = client.id
