"""Telling the well-known layouts of tables that have no header, from how their leading columns repeat."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from scalemil.errors import InputError
from scalemil.io.readers.labels import cell_value
from scalemil.io.readers.options import Options
from scalemil.io.readers.roles import Names

_LEADING = 4
ROWS_SEEN = 20_000
_CELLS_TYPED = 256
_LAST = -1
# (bag, label, instance id)
_LAYOUTS = (
    (1, 0, None),  # the MIL benchmarks' CSV
    (0, 1, None),
    (0, _LAST, None),
    (0, _LAST, 1),  # UCI
    (0, 2, 1),
    (0, 1, 2),
    (1, 2, 0),  # Andrews' text files
    (1, _LAST, 0),
)


class _Column:
    def __init__(self, cells: Sequence[str], decimal: str) -> None:
        self.cells, self.distinct = cells, set(cells)
        values = [cell_value(cell, decimal) for cell in islice(dict.fromkeys(cells), _CELLS_TYPED)]
        self.is_text = 2 * sum(isinstance(value, str) for value in values) > len(values)
        self.can_be_id = not any(isinstance(value, float) for value in values) or self.is_text
        self.is_binary = set(values) <= {0, 1, -1}

    def decides(self, other: "_Column") -> bool:
        """Whether rows that agree here agree in `other`. A few may not: they are reported later, by line."""
        n_repeats = len(self.cells) - len(self.distinct)
        n_conflicts = len(set(zip(self.cells, other.cells, strict=True))) - len(self.distinct)
        return n_repeats > 0 and n_conflicts <= min(n_repeats // 3, 1 + len(self.distinct) // 10)

    def numbers_instances(self, bags: "_Column") -> bool:
        """Text that is unique within a bag, or a count through the file or through each bag."""
        if not self.can_be_id or len(set(zip(self.cells, bags.cells, strict=True))) < len(self.cells):
            return False
        if self.is_text or not all(cell.isdigit() for cell in self.distinct):
            return self.is_text
        counts: dict[str, list[int]] = {}
        for bag, cell in zip(bags.cells, self.cells, strict=True):
            counts.setdefault(bag, []).append(int(cell))
        through_file = sorted(map(int, self.cells))
        return any(
            all(run[0] <= 1 and run == list(range(run[0], run[0] + len(run))) for run in runs)
            for runs in ([through_file], counts.values())
        )


def _fitting(columns: dict[int, _Column], width: int, bag: int | None, label: int | None) -> list[Any]:
    found = []
    for layout in _LAYOUTS:
        at_bag, at_label, at_instance = layout
        used = [at % width for at in layout if at is not None]
        if max(used) >= width or len(set(used)) < len(used) or len(used) == width:
            continue
        if bag not in (None, at_bag) or label not in (None, at_label % width):
            continue
        ids, labels = columns[at_bag], columns[at_label]
        if at_instance is not None and not columns[at_instance].numbers_instances(ids):
            continue
        # An id is finer than its label, and than any other leading column that repeats with it.
        finer = [other for other in (columns[0], columns[1]) if len(other.distinct) > len(ids.distinct)]
        coarse = any(other.can_be_id and other.decides(ids) for other in finer)
        plausible = ids.can_be_id and not coarse and len(labels.distinct) <= len(ids.distinct) + 1
        if (plausible or bag is not None) and (ids.decides(labels) or label is not None):
            found.append(layout)
    preferences = (
        lambda layout: len(columns[layout[1]].distinct) > 1,
        lambda layout: not columns[layout[0]].is_binary,
        lambda layout: layout[2] is not None,
    )
    for preferred in preferences:
        found = list(filter(preferred, found)) or found
    return found


def telling_columns(names: Names) -> list[str]:
    """The columns in which a well-known layout may have an id or a label."""
    return list(dict.fromkeys(names.all[:_LEADING] + names.all[-1:]))


def guess_layout(seen: Mapping[str, Sequence[str]], names: Names, options: Options, decimal: str) -> Options:
    """`options`, completed with the one layout that fits the first cells of the `telling_columns`."""
    width, origin = len(names.all), names.origin
    places = [*range(min(_LEADING, width)), _LAST]
    columns = {at: _Column(seen[names.all[at]][:ROWS_SEEN], decimal) for at in places}
    bag = names.one(options.bag, "--bag")
    labels = names.find(options.label, "--label", needed=options.labels is None)
    at_bag, at_label = (
        names.all.index(name) if name else None for name in (bag, labels[0] if labels else None)
    )
    found = _fitting(columns, width, at_bag, at_label) if columns[0].cells and width > 2 else []
    if len(found) != 1:
        if bag is not None:
            return options
        raise InputError(
            f"{origin} has no header, and its layout is {'ambiguous' if found else 'not a well-known one'}. "
            "Say which columns hold the bag's id and label, counting from 1, as in --bag 2 --label 1."
        )
    at_bag, at_label, at_instance = found[0]
    ignored = names.find(options.ignore, "--ignore", needed=options.labels is None)
    ignored += [] if at_instance is None else [names.all[at_instance]]
    options = replace(options, bag=names.all[at_bag], ignore=ignored)
    if at_instance == 2 and width > _LEADING and columns[3].is_binary and options.instance_label is None:
        # Bag, label, instance, and the instance's own label.
        options = replace(options, instance_label=names.all[3])
    if options.label is False:
        return replace(options, ignore=[*ignored, names.all[at_label]])
    return options if options.label is not None else replace(options, label=names.all[at_label])
