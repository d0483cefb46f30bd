import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import fsspec.config
import psutil
import pytest

import scalemil as sm

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="session")
def scheduler(tmp_path_factory):
    """The address of a `dask scheduler` process with two `dask worker` processes, in their own folder."""
    folder = tmp_path_factory.mktemp("cluster")
    file = folder / "scheduler.json"
    commands = [
        ["scheduler", "--port", "0"],
        [
            "worker",
            "--nworkers",
            "2",
            "--nthreads",
            "1",
            "--memory-limit",
            "2GB",
            "--local-directory",
            folder,
        ],
    ]
    with (folder / "log").open("w") as log:
        processes = [
            psutil.Popen(
                [sys.executable, "-m", "dask", *command, *LOOPBACK, "--scheduler-file", file],
                cwd=folder,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
            for command in commands
        ]
    try:
        address, deadline = None, time.monotonic() + 120
        while address is None:
            assert time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.1)
            with suppress(FileNotFoundError, ValueError):
                address = json.loads(file.read_text())["address"]
        yield address
    finally:
        for process in processes:
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()


@pytest.fixture
def watcher(scheduler):
    """A client that runs no job itself. Both workers are up."""
    from distributed import Client

    with Client(scheduler, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


@pytest.fixture
def small_blocks():
    with sm.config(block_size=60_000):
        yield


@pytest.fixture
def s3(monkeypatch):
    """The URL of a new bucket on the server that .ci/s3-server starts."""
    endpoint = os.environ.get("SCALEMIL_TEST_S3")
    if not endpoint:
        pytest.skip("run under .ci/s3-server")
    pytest.importorskip("s3fs")
    settings = {
        "key": "test",
        "secret": "test",
        "endpoint_url": endpoint,
        "client_kwargs": {"region_name": "us-east-1"},
    }
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    fsspec.filesystem("s3").mkdir(bucket := f"test-{uuid.uuid4().hex}")
    return f"s3://{bucket}"
