"""Options that every command takes, and the engine settings that they ask for."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import scalemil as sm


def add_shared_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("shared options")
    group.add_argument("--workers", type=int, metavar="N", help="threads to use (default: one a core)")
    group.add_argument("--memory", metavar="SIZE", help="memory budget, such as 2GB (default: half of free)")
    group.add_argument("--scheduler", metavar="ADDRESS", help="run on the Dask cluster at this address")
    group.add_argument("--seed", type=int, default=0, metavar="N", help="random seed (default: 0)")
    group.add_argument("--json", action="store_true", help="print the result as JSON")
    group.add_argument("--quiet", action="store_true", help="show no progress or notes")
    group.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


@contextmanager
def running(args: Namespace) -> Iterator[None]:
    if args.seed < 0:
        raise sm.InputError(f"--seed must be 0 or more, not {args.seed}.")
    with ExitStack() as stack:
        progress = False if args.quiet else None
        stack.enter_context(sm.config(workers=args.workers, memory=args.memory, progress=progress))
        if args.scheduler:
            from distributed import Client

            stack.enter_context(Client(args.scheduler, timeout=10))
        yield
