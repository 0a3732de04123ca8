import json
import subprocess

from msgspec import Raw

from sidecar.store import Owner

ANN = Owner("ann")
HOUR = 3600


class SqliteFile:
    def __init__(self, path):
        self.path, self.url = path, f"sqlite:{path}"

    def contents(self):
        """Read by another process, since closing a file would drop the locks that SQLite holds in this one."""
        files = [self.path, *self.path.parent.glob(f"{self.path.name}-wal")]
        return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


def unlimited(size):
    pass


def items(*texts):
    return [Raw(json.dumps({"role": "user", "content": text}).encode()) for text in texts]


async def save(store, name, *texts, **members):
    return await store.save(ANN, {"id": name, "output": [], **members}, items(*texts))


async def held(store, names):
    return [name for name in names if await store.conversation(ANN, name, unlimited)]
