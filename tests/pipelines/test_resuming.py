import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import scalemil as sm
from scalemil.cli.main import main
from scalemil.engine import executor, journal

COMMANDS = {
    "convert": "convert data.zarr out --workers 1",
    "encode": "encode data.zarr --set n_components=2 --out out --workers 1",
    "train": "train data.zarr --set n_components=2 --out out --workers 1",
}
# A shell's background jobs ignore SIGINT, and their children would too.
START = """
import runpy, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
runpy.run_module("scalemil", run_name="__main__")
"""


@pytest.fixture
def attempt(cli, capsys, monkeypatch):
    """Runs a command, with Ctrl-C at its task number `stop`. Returns the number of tasks, and its notes."""
    monkeypatch.setattr(journal, "LEAST_SECONDS", 0)
    monkeypatch.setattr(os, "fsync", lambda handle: None)
    sm.make_bags(900, 10, 8).to_zarr("data.zarr")

    def run(command, stop=None):
        tasks, real = [], executor._run_task

        def counted(function, item):
            tasks.append(item)
            if len(tasks) == stop:
                raise KeyboardInterrupt
            return real(function, item)

        with monkeypatch.context() as patch, sm.config(block_size=20_000):
            patch.setattr(executor, "_run_task", counted)
            assert main(command.split()) == (130 if stop else 0)
        return len(tasks), capsys.readouterr().err

    return run


def take_result(name):
    path = Path("out").rename(name)
    return sm.open_bags(path).load().source.values if path.is_dir() else sm.load_model(path).coef_


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_an_interrupted_command_goes_on(attempt, command):
    n_tasks, _ = attempt(command)
    expected = take_result("whole")
    assert "again to resume" in attempt(command, stop=n_tasks - 8)[1]
    assert not Path("out").exists()
    n_left, notes = attempt(command + " --memory 8GB")
    assert "Resumed" in notes and n_left < 0.6 * n_tasks
    np.testing.assert_array_equal(take_result("resumed"), expected)
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("change", ["input", "setting"])
@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_changed_job_starts_afresh(attempt, command, change):
    n_tasks, _ = attempt(command)
    before = take_result("before")
    attempt(command, stop=n_tasks - 8)
    if change == "input":
        bags = sm.open_bags("data.zarr")
        sm.write_zarr((bag[::-1] ** 3 for bag in bags), "data.zarr", labels=bags.labels, overwrite=True)
    else:
        command += " --dtype float16" if "convert" in command else " --seed 1"
    assert "Resumed" not in attempt(command)[1]
    after = take_result("after")
    attempt(command)
    np.testing.assert_array_equal(after, take_result("clean"))
    assert not np.array_equal(after, before)


def test_an_unseeded_encoder_never_resumes(attempt):
    command = COMMANDS["encode"] + " --set random_state=None"
    n_tasks, _ = attempt(command)
    take_result("first")
    attempt(command, stop=n_tasks - 8)
    assert list(Path().glob(".out.partial/*/*/done.*"))
    assert "Resumed" not in attempt(command)[1]


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
def test_real_signals(cli, tmp_path):
    command = ["generate", "out", "--bags", "30000", "--workers", "1"]

    def n_done():
        return len(list(tmp_path.glob(".out.partial/*/*/done.*")))

    for number, code in [(signal.SIGINT, 130), (signal.SIGKILL, -9)]:
        before = n_done()
        with subprocess.Popen(
            [sys.executable, "-c", START, *command], stderr=subprocess.PIPE, text=True
        ) as job:
            while n_done() <= before:
                assert job.poll() is None
                time.sleep(0.005)
            job.send_signal(number)
            assert job.wait(30) == code and "Traceback" not in job.stderr.read()
        assert not Path("out").exists()
    cli(*command)
    assert os.listdir() == ["out"]
    np.testing.assert_allclose(
        sm.open_bags("out")[::500].load().source.values,
        sm.make_bags(30000)[::500].load().source.values,
        atol=1e-5,
    )
