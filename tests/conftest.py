import os
from pathlib import Path

import pytest
from hypothesis import settings

from scalemil.cli.main import main

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which are not part of the project."""
    folder = Path(os.environ.get("SCALEMIL_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set SCALEMIL_DATA to the folder of public data sets")
    return folder


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback."""
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "2GB"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as running:
        yield running


@pytest.fixture
def client(cluster):
    """An active client of `cluster`."""
    from distributed import Client

    with Client(cluster) as active:
        yield active


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in a fresh folder and returns what it printed, or its error if `fails`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        code = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert bool(code) == fails, printed.err
        return printed.err if fails else printed.out

    return run
