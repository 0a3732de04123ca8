"""Takes out of a text what the engine shows only for the sidecar's sake: the model's end token, and a stop string."""

import re

from sidecar.planner import Reading
from sidecar.reply.stops import LAST_TOKEN, UNBARRED_END_TOKENS, StopTrimmer

_BEGUN_TOKEN = re.compile(r"<(?:[|｜][^<>\s]{0,32})?\Z")
# In the middle of a text, only its name tells an end token from a part of a call.
_NAMES = r"im_end|end|eo[mst](?:_id)?|end[_▁]?of[_▁]?(?:text|turn|sentence|turn_token)|role_end|return|user|observation"
_END_TOKEN = re.compile(rf"<[|｜](?i:{_NAMES})[|｜]>|{UNBARRED_END_TOKENS}")


class Surplus:
    """For one text of one choice."""

    def __init__(self, reading: Reading) -> None:
        self._end_tokens = _EndTokenFilter(reading) if reading.drops_end_token else None
        self._stops = StopTrimmer(reading.stops) if reading.stops else None

    def feed(self, text: str) -> str:
        if self._end_tokens:
            text = self._end_tokens.feed(text)
        return self._stops.feed(text) if self._stops else text

    def rest(self, *, cut: bool) -> str:
        text = self._end_tokens.rest(cut=cut) if self._end_tokens else ""
        return self._stops.feed(text) + self._stops.rest() if self._stops else text


class _EndTokenFilter:
    """Holds what looks like the last token until the next delta, since SGLang finishes in a chunk of its own."""

    def __init__(self, reading: Reading) -> None:
        self._anywhere = reading.ignores_eos
        self._markers = (*reading.syntax.markers_and_strays, *reading.syntax.control_tokens)
        self._held = ""

    def feed(self, text: str) -> str:
        text = self._held + text
        if self._anywhere:
            text = _END_TOKEN.sub(self._only_if_marker, text)
        last = (_BEGUN_TOKEN if self._anywhere else LAST_TOKEN).search(text)
        self._held = last[0] if last else ""
        return text.removesuffix(self._held)

    def rest(self, *, cut: bool) -> str:
        """The text has ended. Unless the model ended it, what is held was text after all."""
        held, self._held = self._held, ""
        return held if cut or self._anywhere else ""

    def _only_if_marker(self, token: re.Match[str]) -> str:
        return token[0] if any(token[0] in marker for marker in self._markers) else ""
