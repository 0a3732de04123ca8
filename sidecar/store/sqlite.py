"""A store in SQLite: in memory, or in a file that several processes may share."""

import asyncio
import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from sidecar.store.backend import ENTRY_BYTES, Backend, Bounds, StoreError

T = TypeVar("T")

SCHEMA_VERSION = 1
LOCK_SECONDS = 2.0
_APPLICATION_ID = 0x53434152

# Values have a table of their own, so that marking an entry as used rewrites a few bytes.
_SCHEMA = (
    "CREATE TABLE entries (id INTEGER PRIMARY KEY, key TEXT UNIQUE, used REAL NOT NULL, size INTEGER NOT NULL)",
    "CREATE INDEX entries_by_use ON entries (used)",
    "CREATE TABLE contents (id INTEGER PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE total (size INTEGER NOT NULL)",
    "INSERT INTO total VALUES (0)",
    "CREATE TRIGGER added AFTER INSERT ON entries BEGIN UPDATE total SET size = size + new.size; END",
    """CREATE TRIGGER removed AFTER DELETE ON entries BEGIN
        UPDATE total SET size = size - old.size;
        DELETE FROM contents WHERE id = old.id;
    END""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)


class SqliteBackend(Backend):
    """One thread makes and uses the connection, so the event loop never waits for a disk or a lock.

    Each call is one transaction. Once it has returned, the change survives the death of this process.
    """

    def __init__(self, path: Path | None, bounds: Bounds) -> None:
        """With no `path`, the database is in memory."""
        self._path = path
        self._bounds = bounds
        self._thread = ThreadPoolExecutor(1, "store")
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None

    def check(self) -> None:
        """Make the file, or refuse one that cannot be used."""
        if self._path is None:
            return
        try:
            self._connect().close()
        except (sqlite3.Error, OSError, StoreError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise StoreError(f"cannot use {self._path} as the store: {cause}") from None

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._run(lambda db: [self._read(db, key) for key in keys])

    async def put(self, entries: Mapping[str, bytes]) -> None:
        await self._run(lambda db: self._write(db, entries))

    async def delete(self, key: str) -> bool:
        return await self._run(lambda db: db.execute("DELETE FROM entries WHERE key = ?", (key,)).rowcount > 0)

    async def close(self) -> None:
        if self._connection is not None:
            await asyncio.wrap_future(self._thread.submit(self._connection.close))
        self._thread.shutdown(wait=False)

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(self._transact, work))

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            with _transaction(self._current_connection()) as db:
                db.execute("DELETE FROM entries WHERE used < ?", (time.time() - self._bounds.seconds,))
                return work(db)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"SQLite failed: {error}") from None

    def _current_connection(self) -> sqlite3.Connection:
        """If the file is removed, as by a cleaner of temporary folders, all processes meet again in a new one."""
        if self._connection is not None and self._inode != self._inode_now():
            self._connection.close()
            self._connection = None
        if self._connection is None:
            self._connection = self._connect()
            self._inode = self._inode_now()
        return self._connection

    def _inode_now(self) -> int | None:
        try:
            return self._path.stat().st_ino if self._path else None
        except FileNotFoundError:
            return None

    def _connect(self) -> sqlite3.Connection:
        # Made here, so that only its owner can read the prompts. Closing a file drops this process's locks on it.
        if self._path is not None and not self._path.exists():
            os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
        name = self._path.absolute() if self._path else ":memory:"
        db = sqlite3.connect(name, timeout=LOCK_SECONDS, isolation_level=None)
        try:
            with _transaction(db):
                _make_or_check_schema(db)
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")  # a power cut may lose the last commits, but breaks nothing
        except BaseException:
            db.close()
            raise
        return db

    def _read(self, db: sqlite3.Connection, key: str) -> bytes | None:
        if not _mark_used(db, key):
            return None
        value: bytes = db.execute(
            "SELECT value FROM entries JOIN contents USING (id) WHERE key = ?", (key,)
        ).fetchone()[0]
        return value

    def _write(self, db: sqlite3.Connection, entries: Mapping[str, bytes]) -> None:
        for key, value in entries.items():
            if not _mark_used(db, key):
                row = (key, time.time(), len(value) + ENTRY_BYTES)
                added = db.execute("INSERT INTO entries (key, used, size) VALUES (?, ?, ?)", row)
                db.execute("INSERT INTO contents VALUES (?, ?)", (added.lastrowid, value))
        excess = db.execute("SELECT size FROM total").fetchone()[0] - self._bounds.size
        while excess > 0:
            oldest, size = db.execute("SELECT id, size FROM entries ORDER BY used, id LIMIT 1").fetchone()
            db.execute("DELETE FROM entries WHERE id = ?", (oldest,))
            excess -= size


@contextlib.contextmanager
def _transaction(db: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
    with db:  # commits, or rolls back
        db.execute("BEGIN IMMEDIATE")
        yield db


def _mark_used(db: sqlite3.Connection, key: str) -> bool:
    return db.execute("UPDATE entries SET used = ? WHERE key = ?", (time.time(), key)).rowcount > 0


def _make_or_check_schema(db: sqlite3.Connection) -> None:
    if db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0] == 0:
        for statement in _SCHEMA:
            db.execute(statement)
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise StoreError("it is another program's database; name a new file")
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version != SCHEMA_VERSION:
        raise StoreError(f"it has schema version {version}, and this sidecar reads {SCHEMA_VERSION}; name a new file")
