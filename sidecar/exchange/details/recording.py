"""Keeps the text of each generation as the engine gave it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sidecar import jsonio
from sidecar.body import Body
from sidecar.jsonio import Json, as_object, as_objects, as_text
from sidecar.planner import CHAT, Plan
from sidecar.planner.plan import Upstream
from sidecar.reply.decoder import Decoder, StreamDecoder, WholeDecoder, decode_event, decode_whole
from sidecar.reply.events import Decoded, Delta, Finish
from sidecar.reply.sse import take_data
from sidecar.reply.transcript import TextLog

_HALF_A_CHARACTER = "\ufffd"


@dataclass(slots=True)
class Generated:
    """One choice of one generation."""

    choice: int
    """The client's index for it."""
    is_second: bool
    log: TextLog | None
    """None: the text is not known as the model wrote it, or was too long to keep."""
    finish: Finish | None = None

    @property
    def text(self) -> str | None:
        return None if self.log is None else self.log.text()


class Recorder:
    """For each generation: `begin`, `feed` with every read, and `end`."""

    def __init__(self, most: int) -> None:
        """`most` bounds the characters that are kept, over all the generations."""
        self._most = self._room = most
        self._earlier: list[Generated] = []
        self._current: dict[int, Generated] = {}
        """By the engine's index."""
        self._plan: Plan | None = None
        self._decoder: Decoder | None = None
        self._retried: Sequence[int] = ()
        self._is_raw = True

    @property
    def has_begun(self) -> bool:
        return self._plan is not None

    @property
    def generated(self) -> list[Generated]:
        """The first generation's choices in order, then the second's."""
        return [*self._earlier, *(self._current[index] for index in sorted(self._current))]

    def begin(self, plan: Plan, streamed: bool, retried: Sequence[int]) -> None:
        """`retried`: the client's choices that a second generation is for."""
        self._earlier, self._current = self.generated, {}
        self._plan, self._retried = plan, retried
        self._decoder = StreamDecoder() if streamed else WholeDecoder()
        self._is_raw = plan.route != CHAT or not _passes_engines_parser(plan)

    def feed(self, data: bytes) -> None:
        if self._decoder is None:
            return
        for event in self._decoder.events(data):
            self._take_event(event)

    def end(self) -> None:
        decoder, self._decoder = self._decoder, None
        assert decoder is not None and self._plan is not None
        if decoder.streamed:
            self._take_event(decoder.rest().strip())
        elif self._plan.route == CHAT:
            self._take_chat(decode_whole(decoder.rest()) or [])
        else:
            self._take_json(decoder.rest())

    def _take_event(self, event: bytes) -> None:
        assert self._plan is not None
        if self._plan.route == CHAT:
            self._take_chat(decode_event(event))
        elif data := take_data(event)[1]:
            self._take_json(data)

    def _take_chat(self, items: list[Decoded]) -> None:
        for delta in items:
            if isinstance(delta, Delta):
                generated = self._add(delta.index, delta.content, delta.finish)
                if delta.reasoning or delta.call_pieces:
                    generated.log = None

    def _take_json(self, data: bytes) -> None:
        assert self._plan is not None
        try:
            value = jsonio.loads(data)
        except (ValueError, RecursionError):
            return
        if self._plan.route == "/generate":
            for position, result in enumerate(as_objects(value if isinstance(value, list) else [value])):
                self._take_result(result.get("index", position), result)
        elif self._plan.route == "/v1/completions":
            for choice in as_objects(as_object(value).get("choices")):
                finish = _finish(choice.get("finish_reason"), choice.get("matched_stop") or choice.get("stop_reason"))
                self._add(choice.get("index") or 0, as_text(choice.get("text")), finish)
        else:  # the engine's own Responses or Messages route
            self._choice_at(0).log = None

    def _take_result(self, index: int, result: Json) -> None:
        """Unless SGLang is told to stream increments, each event of /generate has all the text so far."""
        assert self._plan is not None and self._plan.request is not None
        if "meta_info" not in result:
            return
        generated, text = self._choice_at(index), result.get("text")
        if not isinstance(text, str):  # it runs without a tokenizer
            generated.log = None
        elif generated.log is not None and not self._plan.request.engine.streams_increments:
            before = generated.log.text()
            self._room += len(before)
            agrees = text.startswith(before.rstrip(_HALF_A_CHARACTER)) or before.startswith(text)  # less a stop string
            generated.log = TextLog(self._most) if agrees else None
        reason = as_object(as_object(result["meta_info"]).get("finish_reason"))
        self._add(index, as_text(text), _finish(reason.get("type"), reason.get("matched")))

    def _add(self, index: int, text: str, finish: Finish | None) -> Generated:
        generated = self._choice_at(index)
        generated.finish = generated.finish or finish
        if len(text) > self._room:
            generated.log = None
        if generated.log is not None:
            generated.log.add(text)
            self._room -= len(text)
        return generated

    def _choice_at(self, index: int) -> Generated:
        if index not in self._current:
            choice = self._retried[index] if self._retried else index
            log = TextLog(self._most) if self._is_raw else None
            self._current[index] = Generated(choice, bool(self._retried), log)
        return self._current[index]


def _passes_engines_parser(plan: Plan) -> bool:
    """A parser may drop a marker or a cut call and leave no trace, so it is enough that one has seen the text."""
    assert plan.request is not None
    engine, sent = plan.request.engine, Body(plan.body)
    skips_reasoning_parser = engine.release.gives_raw_text and sent.get("separate_reasoning") is False
    if engine.parses_reasoning and not skips_reasoning_parser:
        return True
    has_tools = bool(sent.get("tools") or (plan.parse_options and plan.parse_options.tools))
    return bool(engine.parses_tools) and has_tools and plan.upstream is not Upstream.TOKEN_IDS_WITHOUT_TOOLS


def _finish(reason: Any, matched: Any) -> Finish | None:
    """For a stop token, `matched` is a number."""
    return Finish(reason, as_text(matched) or None) if as_text(reason) else None
