"""The live RuleSet, swapped whole when its files change. A failed reload leaves the old one in place.

The files are read again five times a second and compared. Change notifications would miss a swapped symlink higher up
the path and anything on a network mount, and would not say when a writer has finished.
"""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sidecar import loader
from sidecar.errors import ConfigError
from sidecar.rules import RuleSet
from sidecar.rules.source import places_in

log = logging.getLogger(__name__)

# The files, or why they could not be read.
_Seen = loader.Snapshot | str


@dataclass(frozen=True)
class Pace:
    """Seconds. A file cut at the end of a line still parses, so a change is loaded only once it has stood still."""

    poll: float = 0.2
    settle: float = 0.25
    # For a change that only takes text or files away, which is how a save looks halfway through.
    settle_loss: float = 0.55


class LiveRules:
    """`current` is always built from `_live`. `_tried` is the last reading that was loaded or refused."""

    _what = "rules"

    def __init__(self, path: Path | None, pace: Pace | None = None) -> None:
        self._path = path
        self._pace = pace or Pace()
        self._asked = asyncio.Event()
        self._from_pipe = (
            path is not None and os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
        )
        self.on_reload: list[Callable[[bool], None]] = []
        self._start()

    def _start(self) -> None:
        self.load()

    def load(self) -> None:
        """Without an event loop. Raises ConfigError, and then changes nothing."""
        snapshot = loader.read(self._path) if self._path else {}
        self._adopt(snapshot, loader.build(snapshot))

    def _adopt(self, snapshot: loader.Snapshot, rules: RuleSet) -> None:
        self.current: RuleSet = rules
        self.loaded_at: float = time.time()
        self.error: str | None = None
        self._live = snapshot
        self._tried: _Seen = snapshot

    @property
    def error_places(self) -> str | None:
        """Where `error` lies, without the text that it quotes from the files."""
        if self.error is None or isinstance(self._tried, str):
            return self.error  # no file was read
        return ", ".join(places_in(self.error, self._tried)) or "see the sidecar's log"

    def request_reload(self) -> None:
        """Load now, without waiting for the files to settle. Call it in the event loop's thread."""
        self._asked.set()

    async def watch(self) -> None:
        if self._path is None or self._from_pipe:
            while True:
                await self._asked.wait()
                self._asked.clear()
                log.info("nothing to reload: the %s did not come from a file or folder", self._what)
        while True:
            await self._reload(await self._next_change(self._path))

    async def _next_change(self, path: Path) -> _Seen:
        """What is on disk, once it has changed and settled, or as soon as a reload is asked for."""
        seen = self._tried
        first_change = last_change = time.monotonic()
        while True:
            pause = self._pace.poll
            if seen != self._tried:
                pause /= 4  # a change is under way
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._asked.wait()
            if self._asked.is_set():
                self._asked.clear()
                return await asyncio.to_thread(_look_twice, path)
            before, seen = seen, await asyncio.to_thread(_look, path)
            now = time.monotonic()
            if seen != before:
                last_change = now
            if seen == before == self._tried:
                first_change = now
            if seen == self._tried:
                continue
            only_lost_text = _part_of(seen, self._live)
            stillness = self._pace.settle_loss if only_lost_text else self._pace.settle
            if now - last_change >= stillness:
                return seen
            # Whole saves that follow each other without a pause must not hold all of them back.
            may_be_half_saved = only_lost_text or _part_of(before, seen) or _part_of(seen, before)
            if not may_be_half_saved and now - first_change >= self._pace.settle_loss:
                return seen

    async def _reload(self, seen: _Seen) -> None:
        try:
            if isinstance(seen, str):
                raise ConfigError(seen)
            rules = await asyncio.to_thread(loader.build, seen)  # in a thread, so that streams go on meanwhile
        except ConfigError as error:
            self.error = str(error)
            log.log(self._level_of_mistakes(), "%s not reloaded, keeping %s: %s", self._what, self._kept(), error)
        except Exception as error:
            self.error = f"the loader failed: {error!r}"
            log.exception("%s not reloaded, keeping %s: the loader failed", self._what, self._kept())
        else:
            self._adopt(seen, rules)
            log.info("%s reloaded: %s", self._what, rules.digest)
        self._tried = seen
        for callback in self.on_reload:
            callback(self.error is None)

    def _kept(self) -> str:
        return self.current.digest

    def _level_of_mistakes(self) -> int:
        return logging.ERROR


class PreviewRules(LiveRules):
    """Rules that are only tried. A mistake in them must not keep the sidecar from starting."""

    _what = "preview rules"

    @property
    def has_loaded(self) -> bool:
        return bool(self._live)

    def _start(self) -> None:
        try:
            self.load()
        except ConfigError as error:
            self._adopt({}, loader.build({}))
            self.error = str(error)
            if not self._from_pipe:
                self.request_reload()  # which reports it, once there is a log

    def _kept(self) -> str:
        return self.current.digest if self.has_loaded else "none"

    def _level_of_mistakes(self) -> int:
        """It is usual to name the file before there is a change to try."""
        return logging.ERROR if self._path and os.path.lexists(self._path) else logging.INFO


class WatchedRules(NamedTuple):
    """All the rules that a server follows."""

    live: LiveRules
    preview: PreviewRules | None = None

    @classmethod
    def load(cls, live: Path | None, preview: Path | None) -> "WatchedRules":
        """Raises ConfigError."""
        if preview is None:
            return cls(LiveRules(live))
        if live is not None and preview.suffix.lower() == ".rules" and preview.parent.resolve() == live.resolve():
            raise ConfigError("--preview-rules names a file in the --rules folder, where it would be live; move it out")
        return cls(LiveRules(live), PreviewRules(preview))

    @property
    def each(self) -> list[LiveRules]:
        return [rules for rules in (self.live, self.preview) if rules is not None]

    def request_reload(self) -> None:
        for rules in self.each:
            rules.request_reload()


def _look(path: Path) -> _Seen:
    try:
        return loader.read(path)
    except ConfigError as error:
        return str(error)


def _look_twice(path: Path) -> _Seen:
    """Two readings that agree, so that a swap in the middle of one does not mix old files with new."""
    seen = _look(path)
    for _ in range(5):
        before, seen = seen, _look(path)
        if seen == before:
            break
    return seen


def _part_of(part: _Seen, whole: _Seen) -> bool:
    """Whether `part` could be `whole` on its way to the disk."""
    if isinstance(part, str) or isinstance(whole, str):
        return True
    return all(whole.get(name, b"").startswith(data) for name, data in part.items())
