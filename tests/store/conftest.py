import contextlib
import shutil
import socket
import subprocess
import time

import pytest
import redis

from sidecar.store import open_store
from tests.store.support import HOUR, SqliteFile


class RedisServer:
    def __init__(self, folder):
        self._program = shutil.which("valkey-server") or shutil.which("redis-server")
        if self._program is None:
            pytest.skip("needs valkey-server or redis-server")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._folder = folder
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)

    def start(self):
        command = [self._program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.DEVNULL)
        for _ in range(1000):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.01)
        pytest.fail("the server did not start")

    def contents(self):
        return b"".join(self.client.get(key) or b"" for key in self.client.scan_iter(_type="string"))

    def stop(self):
        self.client.close()
        self._process.kill()
        self._process.wait()


@pytest.fixture
def redis_server(tmp_path):
    server = RedisServer(tmp_path)
    server.start()
    yield server
    server.stop()


@pytest.fixture
async def open_at():
    """Opens stores, which are closed after the test."""
    async with contextlib.AsyncExitStack() as stack:

        def open_one(where, size=None, seconds=HOUR):
            store = open_store(where, size, seconds, None)
            stack.push_async_callback(store.close)
            return store

        yield open_one


@pytest.fixture(params=["file", "redis"])
def place(request, tmp_path):
    """A store that outlives a process: its `url`, and its `contents()` as someone who reads it directly sees them."""
    if request.param == "redis":
        return request.getfixturevalue("redis_server")
    return SqliteFile(tmp_path / "a.db")
