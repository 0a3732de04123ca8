"""The temporary folder in which workers keep their metrics and the default store.

Each process that uses it holds a shared lock on it. So a folder that can be locked exclusively is nobody's any more.
"""

import contextlib
import errno
import fcntl
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import BinaryIO

_PREFIX = "sidecar-shared-"
# prometheus_client keeps one file for each, named KIND_IDENTIFIER.db.
_KINDS = ("counter", "histogram", "gauge_livesum", "gauge_livemostrecent")
_SPARE_BYTES = 16 * 1024  # a histogram's series, the largest, takes about 4 KB

_locks: list[int] = []
"""The descriptors by which this process holds the folder. A worker inherits its supervisor's."""


def new_folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    _enter_folder(folder)
    return folder


def leave_folder(folder: Path) -> None:
    """The last process to leave removes it. That is a worker, if the supervisor has been killed."""
    _unlock()
    _remove_if_unused(folder)


def remove_abandoned_folders() -> None:
    """Those of sidecars whose processes were all killed. An empty one may be about to be locked."""
    with contextlib.suppress(OSError):
        for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with contextlib.suppress(OSError):
                if folder.lstat().st_uid == os.getuid() and any(folder.iterdir()):
                    _remove_if_unused(folder)


class MetricFiles:
    """One worker's files. It keeps each open, so that the values outlive the file's name.

    prometheus_client reopens its files whenever `identifier` changes, and goes on from the values that it finds there.
    It maps them into memory, where a write to a hole in a file kills the process if the disk is full.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._generation = 0
        self._files: dict[str, BinaryIO] = {}
        self.identifier = f"{os.getpid()}-0"
        _enter_folder(folder)
        try:
            for kind in _KINDS:
                self._files[kind] = _open(self._path(kind, self.identifier))
            self.make_room()
        except OSError:
            for kind, file in self._files.items():
                file.close()
                self._path(kind, self.identifier).unlink(missing_ok=True)
            raise

    def make_room(self) -> None:
        """Take disk space for one more series, by writing zeros after the values. Raises OSError if there is none."""
        for file in self._files.values():
            used = int.from_bytes(os.pread(file.fileno(), 4, 0), sys.byteorder)  # a file starts with that figure
            if os.pwrite(file.fileno(), bytes(_SPARE_BYTES), used) < _SPARE_BYTES:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def mend(self) -> None:
        """If any file has been removed, move all to new names. On a full disk that waits for a later call."""
        if all(self._path(kind, self.identifier).exists() for kind in _KINDS):
            return
        successor = f"{os.getpid()}-{self._generation + 1}"
        with contextlib.suppress(OSError):
            _enter_folder(self.folder)
            for kind, file in self._files.items():
                file.seek(0)
                with self._path(kind, successor).with_suffix(".draft").open("wb") as draft:
                    shutil.copyfileobj(file, draft)
            for kind in _KINDS:
                path = self._path(kind, successor)
                self._path(kind, self.identifier).unlink(missing_ok=True)
                path.with_suffix(".draft").replace(path)
                copy = _open(path)
                self._files[kind].close()
                self._files[kind] = copy
            self._generation += 1
            self.identifier = successor

    def _path(self, kind: str, identifier: str) -> Path:
        return self.folder / f"{kind}_{identifier}.db"


def forget_worker(pid: int, folder: Path) -> None:
    """Drop a dead worker's gauges. Its counters stay, so that the sums never fall."""
    with contextlib.suppress(OSError):
        for path in folder.glob(f"gauge_*_{pid}-*.db"):
            path.unlink(missing_ok=True)


def _open(path: Path) -> BinaryIO:
    path.touch()
    return path.open("r+b", buffering=0)


def _enter_folder(folder: Path) -> None:
    """It is made again if it has been cleaned away."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():  # its name was free for anyone to take
        raise PermissionError(f"{folder} belongs to another user")
    lock = _lock(folder, fcntl.LOCK_SH)
    _unlock()
    _locks.append(lock)


def _remove_if_unused(folder: Path) -> None:
    with contextlib.suppress(OSError):
        lock = _lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)


def _lock(folder: Path, kind: int) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, kind)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _unlock() -> None:
    while _locks:
        os.close(_locks.pop())
