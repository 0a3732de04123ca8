"""Opens the store's SQLite database: makes its file, keeps it private, and brings its schema up to date."""

import contextlib
import os
import sqlite3
import stat
from collections.abc import Iterator
from pathlib import Path

from sidecar.store.backend import StoreError
from sidecar.store.records import RECORD_START, blocks_listed

SCHEMA_VERSION = 1
LOCK_SECONDS = 2.0
_APPLICATION_ID = 0x53434152
_WAL_BYTES = 2**20
_PAGE_BYTES = 4096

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
# Release 0.2 lacks these, and can still use a file that has them. What it writes is not `migrated`.
_HOLDS = (
    "CREATE TABLE holds (holder INTEGER, part INTEGER, PRIMARY KEY (holder, part)) WITHOUT ROWID",
    "CREATE INDEX holds_by_part ON holds (part)",
    "CREATE TRIGGER let_go AFTER DELETE ON entries BEGIN DELETE FROM holds WHERE holder = old.id OR part = old.id; END",
    "ALTER TABLE entries ADD COLUMN migrated INTEGER NOT NULL DEFAULT 0",
    "CREATE INDEX entries_to_migrate ON entries (id) WHERE migrated = 0",
)


def connect(path: Path | None) -> sqlite3.Connection:
    """With no `path`, the database is in memory. Raises sqlite3.Error, OSError or StoreError."""
    # Made here, so that only its owner can read the prompts. Closing a file drops this process's locks on it.
    if path is not None and not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    db = sqlite3.connect(path or ":memory:", timeout=LOCK_SECONDS, isolation_level=None)
    try:
        db.execute("PRAGMA secure_delete = ON")
        with transaction(db):
            if db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0] == 0:
                _make_schema(db, path)
            _check_schema(db)
            if path is not None:
                _make_private(path)
            if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'holds'").fetchone() is None:
                for statement in _HOLDS:
                    db.execute(statement)
            migrate_entries(db)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")  # a power cut may lose the last commits, but breaks nothing
        db.execute(f"PRAGMA wal_autocheckpoint = {_WAL_BYTES // _PAGE_BYTES}")
        db.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES}")
    except BaseException:
        db.close()
        raise
    return db


@contextlib.contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    with db:  # commits, or rolls back
        db.execute("BEGIN IMMEDIATE")
        yield


def hold_part(db: sqlite3.Connection, holder: int, part_key: str) -> None:
    db.execute("INSERT OR IGNORE INTO holds SELECT ?, id FROM entries WHERE key = ?", (holder, part_key))


def migrate_entries(db: sqlite3.Connection) -> None:
    """Let the records that release 0.2 wrote hold their blocks, so that deleting one response spares another's."""
    for holder, value in db.execute("SELECT id, value FROM entries CROSS JOIN contents USING (id) WHERE migrated = 0"):
        if value.startswith(RECORD_START):
            for key in blocks_listed(value):
                hold_part(db, holder, key)
    db.execute("UPDATE entries SET migrated = 1 WHERE migrated = 0")


def _make_schema(db: sqlite3.Connection, path: Path | None) -> None:
    if path is not None and db.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
        # They are a removed database's, and another process may still have them open. Our lock keeps it from this one.
        for stale in _companions(path):
            stale.unlink(missing_ok=True)
    for statement in _SCHEMA:
        db.execute(statement)


def _check_schema(db: sqlite3.Connection) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise StoreError("it is another program's database; name a new file")
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version != SCHEMA_VERSION:
        raise StoreError(f"it has schema version {version}, and this sidecar reads {SCHEMA_VERSION}; name a new file")


def _make_private(path: Path) -> None:
    """Another user's file may stay open to its group, which is how a container is often given a volume."""
    for file in (path, *_companions(path)):
        with contextlib.suppress(FileNotFoundError):
            found = file.stat()
            if found.st_uid == os.geteuid():
                file.chmod(found.st_mode & stat.S_IRWXU)
            elif found.st_mode & stat.S_IRWXO:
                raise StoreError(f"{file.name} is another user's, and is open to all; run `chmod o-rwx` on it")


def _companions(path: Path) -> tuple[Path, Path]:
    """The write-ahead log and its index, which SQLite finds by name."""
    return Path(f"{path}-wal"), Path(f"{path}-shm")
