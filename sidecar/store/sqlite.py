"""A store in SQLite: in memory, or in a file that several processes may share."""

import asyncio
import contextlib
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from sidecar.store.backend import Backend, Bounds, StoreError, counted_size
from sidecar.store.sqlite_file import LOCK_SECONDS, connect, hold_part, migrate_entries, transaction

T = TypeVar("T")

SWEPT_BYTES = 4 * 2**20
"""What one sweep erases, so that no request waits long behind it and the write-ahead log stays small."""
_DISK_SHARE = 4
"""The entries take a quarter of the room on the disk at most. The log, and the file during a write, need more."""
_BRIEF_LOCK_SECONDS = 0.2


class SqliteBackend(Backend):
    """One thread makes and uses the connection, so the event loop never waits for a disk or a lock.

    Each change is one transaction. Once it has returned, the change survives the death of this process.
    """

    def __init__(self, path: Path | None, bounds: Bounds) -> None:
        """With no `path`, the database is in memory."""
        self._path = path and path.resolve()
        self._bounds = bounds
        self._thread = ThreadPoolExecutor(1, "store")
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None

    def check(self) -> None:
        """Make the file, or refuse one that cannot be used."""
        if self._path is None:
            return
        try:
            connect(self._path).close()
        except (sqlite3.Error, OSError, StoreError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise StoreError(f"cannot use {self._path} as the store: {cause}") from None

    async def size(self, keys: Sequence[str]) -> int:
        return await self._run(lambda db: sum(self._look_up(db, "size", key) or 0 for key in keys))

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._run(lambda db: self._read(db, keys))

    async def put(self, key: str, value: bytes, parts: Mapping[str, bytes]) -> None:
        await self._run(lambda db: self._write(db, key, value, parts))

    async def delete(self, key: str) -> bool:
        return await self._run(lambda db: self._delete(db, key))

    async def sweep(self) -> bool:
        return await self._run(self._sweep)

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown(wait=False)

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(lambda: work(self._current_connection())))
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"SQLite failed: {error}") from None

    def _current_connection(self) -> sqlite3.Connection:
        """If the file is removed, as by a cleaner of temporary folders, all processes meet again in a new one."""
        if self._inode != self._inode_now():
            self._disconnect()
        if self._connection is None:
            self._connection = connect(self._path)
            self._inode = self._inode_now()
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _inode_now(self) -> int | None:
        try:
            return self._path.stat().st_ino if self._path else None
        except FileNotFoundError:
            return None

    @property
    def _expiry(self) -> float:
        """An entry that was last used before this time has expired, though it may not have been swept yet."""
        return time.time() - self._bounds.seconds

    def _look_up(self, db: sqlite3.Connection, column: str, key: str) -> Any:
        query = f"SELECT {column} FROM entries JOIN contents USING (id) WHERE key = ? AND used >= ?"
        row = db.execute(query, (key, self._expiry)).fetchone()
        return row[0] if row else None

    def _read(self, db: sqlite3.Connection, keys: Sequence[str]) -> list[bytes | None]:
        values = [self._look_up(db, "value", key) for key in keys]
        with _if_possible(db), transaction(db):
            for key, value in zip(keys, values, strict=True):
                if value is not None:
                    _mark_used(db, key)
        return values

    def _write(self, db: sqlite3.Connection, key: str, value: bytes, parts: Mapping[str, bytes]) -> None:
        with transaction(db):
            migrate_entries(db)
            limit = self._limit(db)
            if earlier := db.execute("SELECT id FROM entries WHERE key = ?", (key,)).fetchone():
                _remove(db, earlier[0])
            holder = _add(db, key, value, len(parts))
            for part_key, part in parts.items():
                _add(db, part_key, part)
                hold_part(db, holder, part_key)
            _mark_used(db, key)
            while _total(db) > limit:
                oldest = _oldest(db)
                if oldest == holder:
                    raise StoreError("the disk has too little room")
                _remove(db, oldest)

    def _limit(self, db: sqlite3.Connection) -> int:
        """When the disk runs short the store stops growing, and new entries take the place of old ones."""
        if self._path is None:
            return self._bounds.size
        room = shutil.disk_usage(self._path).free + self._path.stat().st_size
        return min(self._bounds.size, max(room // _DISK_SHARE, _total(db)))

    def _delete(self, db: sqlite3.Connection, key: str) -> bool:
        with transaction(db):
            migrate_entries(db)
            entry = self._look_up(db, "id", key)
            if entry is None:
                return False
            _remove(db, entry)
        _empty_log(db)
        return True

    def _sweep(self, db: sqlite3.Connection) -> bool:
        has_swept = self._is_sweep_due(db)
        if has_swept:
            with transaction(db):
                migrate_entries(db)
                enough = _total(db) - SWEPT_BYTES
                while _total(db) > enough and self._is_sweep_due(db):
                    _remove(db, _oldest(db))
        _empty_log(db)
        return has_swept

    def _is_sweep_due(self, db: sqlite3.Connection) -> bool:
        """A store is also too large after `Bounds.size` has been lowered."""
        expired = db.execute("SELECT 1 FROM entries WHERE used < ? LIMIT 1", (self._expiry,)).fetchone()
        return expired is not None or _total(db) > self._bounds.size


def _add(db: sqlite3.Connection, key: str, value: bytes, parts: int = 0) -> int:
    """The entry's id. One that is there already stays."""
    if row := db.execute("SELECT id FROM entries WHERE key = ?", (key,)).fetchone():
        return int(row[0])
    row = (key, time.time(), counted_size(value, parts))
    entry = db.execute("INSERT INTO entries (key, used, size, migrated) VALUES (?, ?, ?, 1)", row).lastrowid
    assert entry is not None
    db.execute("INSERT INTO contents VALUES (?, ?)", (entry, value))
    return entry


def _mark_used(db: sqlite3.Connection, key: str) -> None:
    """Its parts are marked a moment later, so that none is pushed out before it."""
    now = time.time()
    db.execute("UPDATE entries SET used = ? WHERE key = ?", (now, key))
    parts = "SELECT part FROM holds WHERE holder = (SELECT id FROM entries WHERE key = ?)"
    db.execute(f"UPDATE entries SET used = ? WHERE id IN ({parts})", (now + 1e-6, key))


def _remove(db: sqlite3.Connection, entry: int) -> None:
    parts = db.execute("SELECT part FROM holds WHERE holder = ?", (entry,)).fetchall()
    db.execute("DELETE FROM entries WHERE id = ?", (entry,))
    db.executemany("DELETE FROM entries WHERE id = ? AND NOT EXISTS (SELECT 1 FROM holds WHERE part = id)", parts)


def _oldest(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT id FROM entries ORDER BY used, id LIMIT 1").fetchone()[0])


def _total(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT size FROM total").fetchone()[0])


def _empty_log(db: sqlite3.Connection) -> None:
    """The write-ahead log has copies of what was erased. If a reader is in the way, the next sweep empties it."""
    with _if_possible(db):
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


@contextlib.contextmanager
def _if_possible(db: sqlite3.Connection) -> Iterator[None]:
    """For a write that is not worth a long wait for a lock, nor a failure on a full disk."""
    db.execute(f"PRAGMA busy_timeout = {_BRIEF_LOCK_SECONDS * 1000:.0f}")
    try:
        with contextlib.suppress(sqlite3.OperationalError):
            yield
    finally:
        db.execute(f"PRAGMA busy_timeout = {LOCK_SECONDS * 1000:.0f}")
