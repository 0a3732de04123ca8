"""The temporary folder in which workers keep their metrics, and how a worker mends it when it is cleaned away."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import BinaryIO

from prometheus_client.mmap_dict import MmapedDict

# prometheus_client keeps one file for each, named KIND_IDENTIFIER.db.
_KINDS = ("counter", "histogram", "gauge_livesum", "gauge_livemostrecent")


class MetricFiles:
    """One worker's files. It keeps each open, so that the values outlive the file's name.

    prometheus_client reopens its files whenever `identifier` changes, and goes on from the values that it finds there.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._generation = 0
        self._files: dict[str, BinaryIO] = {}
        self.identifier = f"{os.getpid()}-0"
        _make_private(folder)
        for kind in _KINDS:
            path = self._path(kind, self.identifier)
            MmapedDict(str(path)).close()  # type: ignore[no-untyped-call]
            self._files[kind] = path.open("rb", buffering=0)

    def mend(self) -> None:
        """If any file has been removed, move all to new names. On a full disk that waits for a later call."""
        if all(self._path(kind, self.identifier).exists() for kind in _KINDS):
            return
        successor = f"{os.getpid()}-{self._generation + 1}"
        with contextlib.suppress(OSError):
            _make_private(self.folder)
            for kind, file in self._files.items():
                file.seek(0)
                with self._path(kind, successor).with_suffix(".draft").open("wb") as draft:
                    shutil.copyfileobj(file, draft)
            for kind in _KINDS:
                path = self._path(kind, successor)
                self._path(kind, self.identifier).unlink(missing_ok=True)
                path.with_suffix(".draft").replace(path)
                copy = path.open("rb", buffering=0)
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


def _make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():  # its name was free for anyone to take
        raise PermissionError(f"{folder} belongs to another user")
