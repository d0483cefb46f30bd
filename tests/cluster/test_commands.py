"""Commands against real scheduler and worker processes."""

import os
import socket
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import scalemil as sm
from scalemil.io.store.arrays import StoredArray

pytestmark = pytest.mark.usefixtures("small_blocks")
COMMANDS = {
    "convert": "convert data.zarr {}.zarr",
    "encode": "encode data.zarr --set n_components=2 --out {}.zarr",
    "train": "train data.zarr --set n_components=2 --out {}.smil",
    "predict": "predict model.smil data.zarr --out {}.csv",
}


@pytest.fixture
def data(cli):
    bags = sm.make_bags(1500, 10, 8).to_zarr("data.zarr")
    sm.save_model(sm.MIFV(2, random_state=0).fit(bags), "model.smil")
    return bags


def result(name):
    (path,) = Path().glob(f"{name}.*")
    if path.suffix == ".zarr":
        return sm.open_bags(path).load().source.values.tobytes()
    return sm.load_model(path).coef_.tobytes() if path.suffix == ".smil" else path.read_bytes()


def doom_a_worker(client):
    """One worker will be killed just after its second task of a pass, before anyone has the result."""

    def arm(dask_worker):
        import signal

        from distributed import WorkerPlugin

        class Doom(WorkerPlugin):
            finished = 0

            def transition(self, key, start, finish, **_):
                self.finished += (start, finish) == ("executing", "memory") and key[0].startswith("scalemil-")
                if self.finished == 2:
                    os.kill(os.getpid(), signal.SIGKILL)

        dask_worker.plugins["doom"] = Doom()

    victim = min(client.nthreads())
    client.run(arm, workers=[victim])
    return victim


@pytest.mark.skipif(os.name != "posix", reason="kills with a signal")
@pytest.mark.parametrize("command", COMMANDS)
def test_a_killed_worker_changes_nothing(cli, data, scheduler, watcher, command):
    cli(*COMMANDS[command].format("threads").split())
    victim = doom_a_worker(watcher)
    cli(*COMMANDS[command].format("cluster").split(), "--scheduler", scheduler)
    assert victim not in watcher.nthreads()
    assert result("cluster") == result("threads")
    assert not list(Path().glob(".*"))


def test_the_driver_reads_and_writes_no_instances(cli, data, scheduler, watcher, monkeypatch):
    touched = set()
    for method in ("read_chunks", "write_chunk"):
        real = getattr(StoredArray, method)

        def spy(array, *args, real=real):
            touched.add(array.folder.name)
            return real(array, *args)

        monkeypatch.setattr(StoredArray, method, spy)
    for name, command in COMMANDS.items():
        cli(*command.format(name).split(), "--scheduler", scheduler)
    assert "offsets" in touched and "instances" not in touched


def test_workers_write_a_folder_of_predictions(cli, data, scheduler, watcher):
    cli("predict", "model.smil", "data.zarr", "--out", "parts/", "--scheduler", scheduler)
    table = pyarrow.parquet.read_table("parts")
    assert len(list(Path("parts").glob("part-*"))) > 1
    assert table["bag"].to_pylist() == data.ids.tolist()
    np.testing.assert_allclose(
        table["score_1"], sm.load_model("model.smil").predict_proba(data)[:, 1], atol=1e-5
    )


def test_a_path_that_workers_cannot_see(cli, data, scheduler, watcher, tmp_path):
    # Each process has a memory file system of its own.
    private = f"memory://{tmp_path.name}"
    data.to_zarr(f"{private}/data.zarr")
    error = cli("train", f"{private}/data.zarr", "--out", "m.smil", "--scheduler", scheduler, fails=True)
    assert f"cannot see {private}/data.zarr" in error
    error = cli("convert", "data.zarr", f"{private}/copy.zarr", "--scheduler", scheduler, fails=True)
    assert "cannot see the output folder" in error


def test_a_workers_error_names_the_chunk(cli, data, scheduler, watcher):
    Path("data.zarr/instances/c/0/0").write_bytes(b"oops")
    error = cli("convert", "data.zarr", "copy.zarr", "--scheduler", scheduler, fails=True)
    assert "data.zarr/instances/c/0/0 is damaged" in error and "cannot see" not in error


def test_a_scheduler_that_is_not_there(cli, data, monkeypatch):
    monkeypatch.setattr("scalemil.cli.running._CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert "Cannot reach a Dask scheduler" in cli("info", "data.zarr", "--scheduler", address, fails=True)
