"""A reply that is not parsed. It passes byte for byte, but for what has to echo the client's request."""

import re

from sidecar import jsonio
from sidecar.apis.chat.stream import COMMENT
from sidecar.apis.generate import GenerateUsage
from sidecar.apis.native import clients_echoes, error_event, with_echoes
from sidecar.engines import Refusal
from sidecar.exchange.reply import ENDED_EARLY, ClientReply
from sidecar.jsonio import Json, as_object
from sidecar.planner import Plan
from sidecar.reply.decoder import Decoder
from sidecar.reply.outcomes import Fault
from sidecar.reply.sse import DONE, EVENT_END, data_event, split_events, take_data

# Quotes inside a JSON string are escaped, so the model's own text cannot match these.
_ERROR = re.compile(rb'^data: ?\{\s*"(?:error"|(?:type|object)": ?"error")', re.MULTILINE)
_FINISH = re.compile(rb'"finish_reason": ?["{]|^data: ?\[DONE\]', re.MULTILINE)
_FINISH_REASON = re.compile(rb'"finish_reason": ?(?:\{"type": ?)?"(\w{1,32})"')
_FINISHING_ROUTES = ("/v1/chat/completions", "/v1/completions")


class PassedReply(ClientReply):
    def __init__(self, decoder: Decoder, plan: Plan) -> None:
        super().__init__()
        self._decoder = decoder
        self._plan = plan
        self._echoes = clients_echoes(plan)
        self._strays = plan.strays
        self._failed = False
        self._ends_with_done = plan.route in _FINISHING_ROUTES
        self._finished = not self._ends_with_done
        self._last_block = b""
        self._with_usage = b""
        """The last JSON object that names a usage. Like the next, it is opened only for the log."""
        self._with_finish = b""
        self._generate_usage = GenerateUsage() if plan.route == "/generate" else None
        self._hides_usage = plan.hides_usage

    @property
    def faults(self) -> set[Fault]:
        return {Fault.ENGINE_ERROR} if self._failed else set()

    @property
    def delivered(self) -> bool:
        return self._last_block[-32:].rstrip().endswith(b"[DONE]")

    def usage(self) -> Json | None:
        if self._generate_usage:
            self._generate_usage.take_events(self._last_block)  # it may not have finished
            return self._generate_usage.usage(self._plan)
        try:
            return as_object(jsonio.loads(jsonio.members(self._with_usage)["usage"])) or None
        except (KeyError, ValueError, RecursionError):
            return None

    def finish_reason(self) -> str | None:
        found = _FINISH_REASON.search(self._with_finish)
        return found[1].decode() if found else None

    def feed(self, data: bytes) -> bytes:
        return self._pass(self._decoder.feed(data))

    def end(self) -> bytes:
        if not self._decoder.streamed:
            return b""
        rest = self._decoder.rest()
        if self._finished or self._failed or _FINISH.search(rest) or _ERROR.search(rest):
            return self._pass(rest)
        return self.fail(ENDED_EARLY)

    def fail(self, refusal: Refusal) -> bytes:
        """Only a stream can break off: a whole reply is accepted once all of it has come."""
        self._failed = True
        return error_event(refusal, self._plan.route) + (DONE if self._ends_with_done else b"")

    def close(self) -> bytes:
        if self._decoder.streamed:
            return b""
        body = self._with_usage = self._with_finish = self._decoder.rest()
        self._look_for_strays(body)
        if self._generate_usage:
            self._generate_usage.take_whole(body)
        return with_echoes(body, self._echoes) if self._echoes else body

    def heartbeat(self) -> bytes:
        return COMMENT

    def _look_for_strays(self, data: bytes) -> None:
        if any(marker in data for marker in self._strays):
            self.notes.add("markers_without_format")
            self._strays = ()

    def _pass(self, block: bytes) -> bytes:
        if not block:
            return b""
        self._last_block = block
        self._look_for_strays(block)
        if b'"error"' in block and _ERROR.search(block):
            self._failed = True
        finishes = _FINISH.search(block) is not None
        if finishes:
            self._finished, self._with_finish = True, self._with_finish or block
            if self._generate_usage:
                self._generate_usage.take_events(block)
        has_usage = b'"total_tokens"' in block
        if has_usage:
            self._with_usage = _line_with(b'"total_tokens"', block).removeprefix(b"data:")
        if self._hides_usage and (finishes or has_usage):
            block = b"".join(map(self._as_if_unasked, filter(None, split_events(block))))
        if not self._echoes:
            return block
        return b"".join(_echoing(event, self._echoes) for event in split_events(block) if event)

    def _as_if_unasked(self, event: bytes) -> bytes:
        """The event as it would have come without the usage chunk, to which vLLM moves its fingerprint."""
        other_lines, data = take_data(event)
        chunk = jsonio.object_in(data) if data else None
        if chunk is None or not self._hides_usage:
            return event + EVENT_END
        if chunk.get("usage") and not chunk.get("choices"):
            return b""
        if chunk.get("usage"):  # nobody asked for it in every chunk, so the operator has forced it on
            self._hides_usage = False
            return event + EVENT_END
        assert self._plan.request is not None
        style = self._plan.request.engine.reply_style
        if style.fingerprints_last_chunk and style.fingerprint and _FINISH_REASON.search(event):
            return other_lines + data_event(jsonio.dumps({**chunk, "system_fingerprint": style.fingerprint}))
        return event + EVENT_END


def _line_with(text: bytes, block: bytes) -> bytes:
    """The last one."""
    return next(line for line in reversed(block.splitlines()) if text in line)


def _echoing(event: bytes, echoes: Json) -> bytes:
    other_lines, data = take_data(event)
    if data is None:
        return event + EVENT_END
    echoing = with_echoes(data, echoes)
    if echoing == data:
        return event + EVENT_END
    return other_lines + data_event(echoing)
