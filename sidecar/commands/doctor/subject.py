"""One engine and one model under one set of rules: sends a request to it bare, or the way `serve` would."""

import re
from dataclasses import dataclass

from sidecar import jsonio
from sidecar.body import Body
from sidecar.commands.doctor.replies import Output, read_reply
from sidecar.engines import Engine, probe
from sidecar.engines.client import Answer, Client
from sidecar.errors import EngineError, RequestError
from sidecar.exchange import Exchange, Purpose
from sidecar.formats import Syntax
from sidecar.jsonio import Json
from sidecar.planner import CHAT, Plan, plan_request
from sidecar.planner.chat.stops import call_closers
from sidecar.profile import Profile, profile_for
from sidecar.rules import RuleSet

_SPECIAL = re.compile(r"<\S+>|\[\w+\]|")


@dataclass(frozen=True)
class Trip:
    """One request and what came of it."""

    reply: Output
    """What the client gets."""
    engines: Output
    """What the engine sent."""
    raw: str | None = None
    """What the model wrote, without its end token; None if the engine does not tell."""
    plan: Plan | None = None
    outcome: str | None = None
    sent: bytes = b""


@dataclass(frozen=True)
class Subject:
    client: Client
    engine: Engine
    rules: RuleSet
    model: str | None = None
    default_thinking: str | None = None
    caller: str | None = None

    @property
    def profile(self) -> Profile:
        return profile_for(self.model, self.rules, self.engine, self.caller)

    async def render(self, request: Json) -> str | None:
        return await probe.render(self.client, self.engine, {**request, "model": self.profile.model})

    async def bare(self, request: Json) -> Trip:
        """Raises EngineError when no reply comes, as `through` does."""
        sent = jsonio.dumps({**request, "model": self.profile.model})
        answer = await self._generate(sent, logprobs=False)
        reply = read_reply(answer.status, answer.body)
        return Trip(reply, reply, await self._raw(reply), sent=sent)

    async def through(self, request: bytes, *, once: bool = False) -> Trip:
        """`once`: show a single generation, with no second try, and ask for logprobs if only they reveal it."""
        try:
            plan = plan_request(CHAT, request, self.rules, self.engine, self.default_thinking, self.caller)
        except RequestError as error:
            return Trip(Output(error=f"the sidecar answers {error.status}: {error}"), Output())
        exchange = Exchange(plan, recovers=not once)
        written, sent, engines = b"", b"", Output()
        while attempt := exchange.next_attempt():
            if attempt.purpose is Purpose.ANSWER:
                answer = await self._generate(attempt.body, logprobs=once)
                sent, engines = attempt.body, read_reply(answer.status, answer.body)
            elif attempt.purpose is Purpose.LOOK_UP:  # no check reads it
                exchange.end_attempt("not asked")
                continue
            else:
                answer = await self.client.post(attempt.path, attempt.body)
            written += _fed(exchange, answer)
        written += exchange.close()
        assert exchange.client_head is not None
        reply = read_reply(exchange.client_head.status, written)
        return Trip(reply, engines, await self._raw(engines), exchange.plan, exchange.outcome, sent)

    async def _generate(self, sent: bytes, *, logprobs: bool) -> Answer:
        """Send a chat with the fields that reveal its tokens; with fewer of them, if it is refused."""
        release, streams = self.engine.release, Body(sent).get("stream")
        fields = ["logprobs"] if logprobs else []
        if release.streams_token_ids or (release.takes_token_ids and not streams):
            fields.append("return_token_ids")
        for start in range(len(fields)):
            body = Body(sent)
            body.update(dict.fromkeys(fields[start:], True))
            body.remove("n")  # only the first choice is shown, and the usage has to be its own
            if streams:
                body.merge("stream_options", {"include_usage": True})
            answer = await self.client.post(CHAT, body.encode())
            if answer.status == 200:
                return answer
        return await self.client.post(CHAT, sent)

    async def _raw(self, reply: Output) -> str | None:
        if reply.error:
            return None
        text = await self._from_ids(reply) if reply.token_ids else None
        if text is None and reply.token_bytes:
            ends = not reply.cut and _is_end_token(reply, self.profile.syntax)
            text = b"".join(reply.token_bytes[: -1 if ends else None]).decode(errors="replace")
        if text is None and self.engine.parses_reasoning is False and self.engine.parses_tools is False:
            text = reply.content
        return text.removesuffix(reply.stop_string or "") if text else text

    async def _from_ids(self, reply: Output) -> str | None:
        tokens = reply.token_ids if reply.cut else reply.token_ids[:-1]  # less the one that ended it
        try:
            text = await probe.detokenize(self.client, self.engine, tokens) if tokens else ""
        except EngineError:
            return None
        if text and reply.stop_string and reply.stop_string in text:
            return text.rpartition(reply.stop_string)[0]
        return text


def _fed(exchange: Exchange, answer: Answer) -> bytes:
    """A stream is fed line by line, so that the exchange can end it where `serve` would have."""
    streamed = answer.headers.get("Content-Type", "").startswith("text/event-stream")
    exchange.engine_head(answer.status, streamed)
    written = b""
    for piece in answer.body.splitlines(keepends=True) if streamed else [answer.body]:
        written += exchange.feed(piece)
        if exchange.abandon_attempt:
            break
    return written + exchange.end_attempt()


def _is_end_token(reply: Output, syntax: Syntax) -> bool:
    """Whether the last of the logprobs is the token that ended the reply, which SGLang 1.0.1 does not always stream."""
    last = reply.token_bytes[-1].decode(errors="replace")
    if reply.token_count == len(reply.token_bytes) + 1 or not _SPECIAL.fullmatch(last):
        return False
    return last not in syntax.markers and last not in call_closers(syntax)
