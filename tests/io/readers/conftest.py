import numpy as np
import pytest


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file in a fresh folder, and returns its path."""

    def write_file(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture(scope="session")
def contents():
    """Everything in some bags, as plain values to compare. A gap is None."""

    def plain(column):
        return None if column is None else np.where(column != column, None, column.astype(object)).tolist()

    def of(bags):
        return {
            "values": [bag.tolist() for bag in bags],
            "ids": bags.ids.tolist(),
            "labels": plain(bags.labels),
            "groups": plain(bags.groups),
            "columns": {name: bags.instance_column(name).tolist() for name in bags.source.instance_columns},
        }

    return of
