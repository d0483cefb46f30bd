"""Progress bars with rate and time left, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from scalemil.engine import settings

# Shorter passes show nothing.
_DELAY_SECONDS = 0.5


@contextmanager
def progress_bar(
    title: str | None, total: int | None, unit: str = "bags"
) -> Iterator[Callable[[int], object]]:
    """Yields a function that counts finished units. With no `title` there is no bar."""
    shown = settings.progress()
    if title is None or shown is False:
        yield lambda count: None
        return
    with tqdm(
        desc=title,
        total=total,
        unit=f" {unit}",
        unit_scale=True,
        leave=False,
        delay=_DELAY_SECONDS,
        disable=False if shown else None,
    ) as bar:
        yield bar.update
