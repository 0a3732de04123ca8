"""Full disks, locks, removed files and failovers."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
import types

import pytest

from sidecar.store import sqlite_file
from tests.store.support import ANN, held, save
from tests.support.serving import ROOT

IN_ANOTHER_PROCESS = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("UPDATE total SET size = size + 1").connection.commit()
print(flush=True)
sys.stdin.read()
"""
# The limit on a file's size stands in for a full disk. Python ignores the signal that comes with it.
METRICS_ON_A_FULL_DISK = """
import pathlib, resource, sys
from sidecar.server.report.metrics import Metrics
from sidecar.server.report.record import Record

folder = pathlib.Path(sys.argv[1])
metrics = Metrics(folder)
resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))
for number in range(2000):
    record = Record("POST", None)
    record.model = str(number)
    metrics.count(record)
for file in folder.iterdir():
    assert file.stat().st_blocks * 512 >= int.from_bytes(file.read_bytes()[:4], sys.byteorder) + 4096
assert b'model="100"' in metrics.render()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.db"


async def test_a_file_is_private_and_is_made_again_if_it_is_removed(open_at, path):
    one, other = (open_at(f"sqlite:{path}") for _ in range(2))
    await save(one, "a", "Hi")
    assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}
    for file in path.parent.iterdir():
        file.unlink()
    await save(other, "b", "Hi")
    await save(one, "c", "Hi")
    assert await held(one, "abc") == await held(other, "abc") == ["b", "c"]


async def test_a_file_that_others_could_read_is_made_private(open_at, path):
    path.touch()
    path.chmod(0o644)
    await save(open_at(f"sqlite:{path}"), "a", "Hi")
    assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o600] * 3


async def test_the_log_of_a_removed_file_is_not_taken_for_the_new_ones(open_at, path):
    store = open_at(f"sqlite:{path}")
    await save(store, "a", "Hi")
    command = [sys.executable, "-c", IN_ANOTHER_PROCESS, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        path.unlink()
        assert await save(store, "b", "Hi")
    assert await held(store, "ab") == ["b"]


async def test_while_the_file_is_locked_reading_goes_on_and_then_saving_resumes_at_once(open_at, path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "LOCK_SECONDS", 0.01)
    store = open_at(f"sqlite:{path}")
    await save(store, "a", "Hi")
    with contextlib.closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert not await save(store, "b", "Hi")
        assert await held(store, "ab") == ["a"]
    assert await save(store, "c", "Hi")


async def test_on_a_small_disk_new_responses_take_the_place_of_old_ones(open_at, path, monkeypatch):
    disk = 4_000_000

    def usage(_):
        return types.SimpleNamespace(free=disk - sum(file.stat().st_size for file in path.parent.iterdir()))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    store, names = open_at(f"sqlite:{path}"), [f"{number:02}" for number in range(60)]
    for name in names:
        assert await save(store, name, name * 50_000)
        assert usage(path).free > 0
    assert not await save(store, "huge", "a" * 1_500_000)
    assert await held(store, names[-5:]) == names[-5:]


def test_metrics_take_their_room_on_the_disk_before_they_use_it(tmp_path):
    subprocess.run([sys.executable, "-c", METRICS_ON_A_FULL_DISK, tmp_path], cwd=ROOT, check=True)


async def test_a_full_redis_still_reads_and_deletes(open_at, redis_server):
    store = open_at(redis_server.url)
    await save(store, "a", "My secret " * 1000)
    redis_server.client.config_set("maxmemory", 1)
    assert not await save(store, "b", "Hi")
    assert await held(store, "ab") == ["a"]
    assert await store.delete(ANN, "a")
    assert redis_server.contents() == b""


async def test_a_redis_that_takes_no_writes_is_still_read(open_at, redis_server):
    store = open_at(redis_server.url)
    await save(store, "a", "a" * 10_000)
    redis_server.client.config_set("min-replicas-to-write", 1)
    assert not await save(store, "b", "Hi")
    assert await held(store, "ab") == ["a"]


async def test_a_connection_to_a_primary_that_became_a_replica_is_made_again(open_at, redis_server):
    store, admin = open_at(redis_server.url), redis_server.client
    await save(store, "a", "Hi")
    admin.replicaof("127.0.0.1", redis_server.port)
    ours = {client["id"] for client in admin.client_list() if client["cmd"] == "evalsha"}
    assert ours
    assert not await save(store, "b", "Hi")
    assert ours.isdisjoint(client["id"] for client in admin.client_list())
    admin.replicaof("NO", "ONE")
    assert await save(store, "c", "Hi")
