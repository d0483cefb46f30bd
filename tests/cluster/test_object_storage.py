import json
import time

import fsspec.config
import numpy as np
import pytest

import scalemil as sm
from scalemil.io.locations import locate
from scalemil.io.store import locking
from tests.stores import contents, some_bags

OLD, NEW = some_bags(7), some_bags(5, seed=1)


@pytest.fixture(params=["s3", "memory"])
def url(request, tmp_path):
    return request.getfixturevalue("s3") if request.param == "s3" else f"memory://{tmp_path.name}"


def test_create_append_and_overwrite(url):
    path = f"{url}/in [odd] place/s.zarr"
    assert contents(OLD.to_zarr(path)) == contents(OLD)
    with pytest.raises(sm.StoreError, match="already exists"):
        NEW.to_zarr(path)
    both = NEW.to_zarr(path, append=True)
    assert contents(both) == contents(OLD, NEW)
    assert contents(both[7:].to_zarr(path, overwrite=True)) == contents(NEW)
    assert not [file for file in locate(path).fs.find(path) if "/." in file]


def test_a_large_store_grows_in_place(url):
    bags = sm.make_bags(1500).load()
    bags[:1000].to_zarr(f"{url}/s")
    stored = bags[1000:].to_zarr(f"{url}/s", append=True)
    np.testing.assert_array_equal(stored.load().source.values, bags.source.values)


def test_damage_is_named(url):
    stored, chunk = OLD.to_zarr(f"{url}/s"), locate(f"{url}/s/instances/c/0/0")
    chunk.write_bytes(b"x", chunk.read_bytes()[1:])
    with pytest.raises(sm.StoreError, match=f"{chunk} is damaged"):
        stored[0]
    chunk.remove()
    with pytest.raises(sm.StoreError, match=f"{chunk} is missing"):
        stored[0]


def test_other_objects_are_never_replaced(url):
    locate(f"{url}/s/notes.txt").write_bytes(b"mine")
    with pytest.raises(sm.StoreError, match="not a scalemil store"):
        OLD.to_zarr(f"{url}/s", overwrite=True)
    assert locate(f"{url}/s").names() == ["notes.txt"]


def test_the_lease_admits_one_writer_and_lapses(url):
    lease = locate(f"{url}/s") / locking.LEASE
    stalled = sm.BagWriter(f"{url}/s")
    stalled.extend(OLD)
    with pytest.raises(sm.StoreError, match="unfinished"):
        sm.open_bags(f"{url}/s")
    with pytest.raises(sm.StoreError, match="Another writer"):
        NEW.to_zarr(f"{url}/s")
    lease.write_bytes(json.dumps(json.loads(lease.read_bytes()) | {"until": time.time() - 1}).encode())
    NEW.to_zarr(f"{url}/s")
    with pytest.raises(sm.StoreError, match="Another writer"):
        stalled.close()
    assert contents(sm.open_bags(f"{url}/s")) == contents(NEW)


def test_a_cluster_runs_the_whole_job_on_s3(cli, s3, scheduler, watcher, small_blocks):
    def job(folder, *options):
        cli("generate", f"{folder}/a.zarr", "--bags", 600, "--features", 8, *options)
        cli("convert", f"{folder}/a.zarr", f"{folder}/b.parquet", *options)
        cli("convert", f"{folder}/b.parquet", f"{folder}/c.zarr", *options)
        cli("train", f"{folder}/c.zarr", "--out", f"{folder}/m.smil", *options)
        cli("predict", f"{folder}/m.smil", f"{folder}/c.zarr", "--out", f"{folder}/p.csv", *options)
        return locate(f"{folder}/p.csv").read_bytes()

    assert job(s3, "--scheduler", scheduler) == job(".")


def test_wrong_credentials_are_explained(cli, s3, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf["s3"], "secret", "wrong")
    assert "credentials" in cli("info", f"{s3}/s", fails=True)
