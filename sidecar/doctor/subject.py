"""One engine and one model under one set of rules: sends a request to it bare, or the way `serve` would."""

from dataclasses import dataclass

from sidecar import jsonio
from sidecar.body import Body
from sidecar.doctor.replies import Reply, read_reply
from sidecar.engines import Engine, probe
from sidecar.engines.client import Answer, Client
from sidecar.errors import EngineError, RequestError
from sidecar.jsonio import Json
from sidecar.request import CHAT, Plan, plan_request
from sidecar.request.profile import Profile, profile_for
from sidecar.response import Rewriter, rewriter_for
from sidecar.rules import RuleSet


@dataclass(frozen=True)
class Trip:
    """One request and what came of it."""

    reply: Reply
    """What the client gets."""
    engines: Reply
    """What the engine sent."""
    raw: str | None = None
    """What the model wrote, without its end token; None if the engine does not tell."""
    plan: Plan | None = None
    outcome: str | None = None
    sent: bytes = b""

    @classmethod
    def failed(cls, error: str) -> "Trip":
        return cls(Reply(error=error), Reply(error=error))


@dataclass(frozen=True)
class Subject:
    client: Client
    engine: Engine
    rules: RuleSet
    model: str | None = None
    default_thinking: str | None = None

    @property
    def profile(self) -> Profile:
        return profile_for(self.model, self.rules, self.engine)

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
            plan = plan_request(CHAT, request, self.rules, self.engine, self.default_thinking)
        except RequestError as error:
            return Trip(Reply(error=f"the sidecar answers {error.status}: {error}"), Reply())
        sent = plan.body
        if plan.prelude and (tokens := await self.client.post(plan.prelude.path, plan.prelude.body)).status == 200:
            sent = plan.prelude.apply(tokens.body)
        answer = await self._generate(sent, logprobs=once)
        rewriter = rewriter_for(plan, answer.status, plan.stream and not answer.json)
        written = rewriter.feed(answer.body) + rewriter.end()
        if rewriter.retry is not None:
            written += rewriter.give_up() if once else await self._again(rewriter, rewriter.retry)
        engines = read_reply(answer.status, answer.body)
        return Trip(read_reply(answer.status, written), engines, await self._raw(engines), plan, rewriter.outcome, sent)

    async def _again(self, rewriter: Rewriter, body: bytes) -> bytes:
        answer = await self.client.post(CHAT, body)
        if answer.status != 200:
            return rewriter.give_up()
        rewriter.resume()
        return rewriter.feed(answer.body) + rewriter.end()

    async def _generate(self, sent: bytes, *, logprobs: bool) -> Answer:
        """Send a chat with the fields that reveal its tokens; without them, if those are refused."""
        body, engine = Body(sent), self.engine
        gives_ids = engine.streams_token_ids or (engine.takes_token_ids and not body.get("stream"))
        if gives_ids or logprobs:
            body.set("return_token_ids" if gives_ids else "logprobs", True)
            body.remove("n")  # only the first choice is shown, and the usage has to be its own
            if body.get("stream"):
                body.merge("stream_options", {"include_usage": True})
            answer = await self.client.post(CHAT, body.encode())
            if answer.status == 200:
                return answer
        return await self.client.post(CHAT, sent)

    async def _raw(self, reply: Reply) -> str | None:
        count = len(reply.token_ids or reply.token_bytes)
        if reply.error or not count:
            return None
        # A reply that was not cut ends with a token that is no part of its text. SGLang 1.0.1 may not stream that one.
        last = None if reply.cut or reply.token_count == count + 1 else -1
        if not reply.token_ids:
            text: str | None = b"".join(reply.token_bytes[:last]).decode(errors="replace")
        elif not reply.token_ids[:last]:
            text = ""
        else:
            try:
                text = await probe.detokenize(self.client, self.engine, reply.token_ids[:last])
            except EngineError:
                return None
        return (
            text.rpartition(reply.stop_string)[0] if text and reply.stop_string and reply.stop_string in text else text
        )
