"""What the tests of stores share."""

import numpy as np

import scalemil as sm
from scalemil.bags.source import PackedSource


def some_bags(n_bags=12, seed=0, width=4, prefix="bag"):
    """Bags with ids, text labels, groups, and per-instance columns of numbers and of text."""
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 9, n_bags)
    values = random.normal(size=(sizes.sum(), width)).astype(np.float32)
    columns = {
        "coords": random.integers(1000, size=(len(values), 2)),
        "Tile/name": np.array([f"é{at}" * (at % 3) for at in range(len(values))], object),
    }
    source = PackedSource(values, sizes, columns)
    source.ids = np.array([f"{prefix}-{seed}-{at}" for at in range(n_bags)], "T")
    source.labels = np.array(["no", "yes"], object)[np.arange(n_bags) % 2]
    source.groups = random.integers(3, size=n_bags)
    source.feature_names = [f"f{at}" for at in range(width)]
    return sm.Bags(source)


def contents(*parts):
    """All that some `Bags` hold, end to end, as plain values."""
    found = {}
    for bags in parts:
        own = {"bags": [bag.tolist() for bag in bags], "ids": bags.ids.tolist()}
        own |= {
            name: column.tolist()
            for name in ("labels", "groups")
            if (column := getattr(bags, name)) is not None
        }
        own |= {
            f"column {name}": bags.instance_column(name).tolist() for name in bags.source.instance_columns
        }
        for name, values in own.items():
            found.setdefault(name, []).extend(values)
    return found


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
