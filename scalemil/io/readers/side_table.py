"""A table of labels, as people keep one beside their data."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scalemil.errors import InputError
from scalemil.io.locations import is_parquet, locate
from scalemil.io.readers.choosing import refuse_other_formats
from scalemil.io.readers.dialect import sniff, split_lines
from scalemil.io.readers.frames import as_arrow_table
from scalemil.io.readers.labels import is_list, typed
from scalemil.io.readers.options import Options, listed
from scalemil.io.readers.parser import text_tables
from scalemil.io.readers.roles import BAG, LABEL, Names, is_usual
from scalemil.io.readers.text import TextFile

_EXTENSION = (
    r"(?i)(\.ome)?\.(svs|tiff?|ndpi|mrxs|scn|czi|bif|vsi|dcm|h5|hdf5|pt|np[yz]|png|jpe?g|bmp|wav|parquet)$"
)
_ROWS_SEEN = 10_000


class SideTable:
    """A file, frame or mapping whose rows name bags. `ids` tells a header from a first row of data."""

    def __init__(self, data: Any, ids: Any, options: Options, option: str) -> None:
        self.ids, self.options = ids, options
        #: The decimal mark of a text file; None if cells have types of their own.
        self.decimal: str | None = None
        self.origin = str(data) if isinstance(data, str | os.PathLike) else f"the table of {option}"
        if isinstance(data, str | os.PathLike):
            place = locate(data)
            if not place.is_file():
                raise InputError(f"There is no file {data} for {option}.")
            if not is_parquet(place.name):
                refuse_other_formats(path := place.local_path())
                self._read_text(TextFile(path, options.encoding))
                return
            try:
                with place.open() as file:
                    data = pq.read_table(file)
            except (OSError, pa.ArrowInvalid) as error:
                raise InputError(f"{place} is damaged, or is not Parquet: {error}") from None
        elif isinstance(data, Mapping) or (getattr(data, "ndim", 0) == 1 and hasattr(data, "items")):
            pairs = list(data.items())
            labels = [sorted(label) if isinstance(label, set | frozenset) else label for _, label in pairs]
            data = {"bag": [str(key) for key, _ in pairs], "label": pa.array(labels, from_pandas=True)}
        elif isinstance(data, list | tuple | np.ndarray):
            raise InputError(
                f"{option} takes a table joined by id. For labels in order, use Bags.with_labels."
            )
        self.table = as_arrow_table(data)
        self.places = np.arange(len(self.table))

    def _read_text(self, file: TextFile) -> None:
        # The delimiter that was given is the data's.
        dialect = sniff(file, replace(self.options, delimiter=None), is_data=self._names_a_bag)
        self.decimal = dialect.decimal
        ragged = len({len(row) for row in dialect.rows}) > 1 or dialect.open_ended
        if ragged and dialect.n_named < 2:
            # An id, and then as many labels as the bag has.
            rows = split_lines((line for _, line in file.lines(dialect.skip)), dialect.delimiter)
            filled = [(dialect.skip + before + 1, cells) for before, cells in rows if any(cells)]
            words = sorted({cell for _, cells in filled for cell in cells[1:] if cell})
            meaning = dict(zip(words, typed(words).tolist(), strict=True))
            sets = [[meaning[cell] for cell in cells[1:] if cell] for _, cells in filled]
            self.table = pa.table([[cells[0] for _, cells in filled], sets], [dialect.names[0], "labels"])
            self.places = np.array([line for line, _ in filled])
            return
        tables, lines = zip(*text_tables(file, dialect, Names(dialect.filled, self.origin).all), strict=True)
        self.table, self.places = pa.concat_tables(tables), np.concatenate(lines)

    def _names_a_bag(self, cells: list[str]) -> bool:
        return pc.any(pc.is_valid(self.positions(pa.array(cells[:8], pa.large_string())))).as_py()

    def positions(self, keys: Any) -> Any:
        """Which bag each key names, or null. ``slide_1.svs`` names ``slide_1`` if need be."""
        keys = keys.cast(pa.large_string())
        exact = pc.index_in(keys, self.ids)
        if not exact.null_count:
            return exact
        # macOS spells the accents of file names apart from their letters.
        keys, ids = pc.utf8_normalize(keys, "NFD"), self._decomposed_ids
        bare = pc.replace_substring_regex(keys, _EXTENSION, "")
        return pc.coalesce(exact, pc.index_in(keys, ids), pc.index_in(bare, ids))

    @cached_property
    def _decomposed_ids(self) -> Any:
        return pc.utf8_normalize(self.ids, "NFD")

    def key(self, names: Names) -> str:
        """The column of bag ids: the one given, or else the one that names the most bags."""
        # A number counts the data's columns, and not this table's.
        by_name = None if str(self.options.bag).isdigit() else self.options.bag
        if given := names.one(by_name, "--bag", needed=False):
            return given
        sample = self.table.slice(0, _ROWS_SEEN)
        found = {
            name: pc.count_distinct(self.positions(sample[name])).as_py()
            for name in names.all
            if not is_list(sample[name].type) and not is_usual(name, LABEL)
        }
        best = max(
            found, key=lambda name: (found[name] > 0 and is_usual(name, BAG), found[name]), default=None
        )
        if best is None or not found[best]:
            raise InputError(
                f"No column of {self.origin} holds bag ids such as {listed(self.ids[:3].to_pylist())}. "
                f"Its columns are {listed(names.all, 12)}."
            )
        ties = [
            name for name in found if found[name] == found[best] and not sample[name].equals(sample[best])
        ]
        if ties and not is_usual(best, BAG) and not (best == "1" or len(names.all) == 2):
            raise InputError(f"{self.origin} is ambiguous: choose among {listed([best, *ties])} with --bag.")
        return best
