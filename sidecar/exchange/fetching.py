"""How a generation is fetched from the engine, where that differs from what the client asked for."""

from typing import NamedTuple

from sidecar import jsonio
from sidecar.apis.base import Api
from sidecar.body import Body
from sidecar.exchange.attempt import Attempt, Purpose, Steps
from sidecar.jsonio import Json
from sidecar.planner import Plan
from sidecar.planner.plan import Streaming


class Fetching(NamedTuple):
    fetches_as_stream: bool = False
    """The engine is asked for a stream, though the client wants its reply whole."""
    counts: bool = False
    """The engine is asked for its token counts in every chunk, since a stream that is closed early has no others."""

    def written_into(self, request: bytes, passed_bytes: int = 0) -> bytes:
        """`passed_bytes` is as in a Plan. They hold the messages, and are copied without being read again."""
        if not self.fetches_as_stream and not self.counts:
            return request
        if passed_bytes:
            rest = self.written_into(b"{" + request[passed_bytes:])
            return b"".join((memoryview(request)[:passed_bytes], memoryview(rest)[1:]))
        body = Body(request)
        body.set("stream", True)
        body.merge("stream_options", {"include_usage": True})
        if self.counts:
            body.merge("stream_options", {"continuous_usage_stats": True})
        return body.encode()


AS_ASKED = Fetching()


def choose_fetching(plan: Plan, api: Api) -> Fetching:
    """Counts cost the engine some work for each token, so a rare ending, such as a loop's, is counted afterwards.

    That cannot give the cached tokens, so it is no way for an engine that reports them.
    """
    parse_options, retry = plan.parse_options, plan.retry
    streaming = retry.streaming if retry else Streaming.AS_ASKED
    as_stream = streaming is Streaming.ALWAYS or (streaming is Streaming.IF_TRANSLATED and api.translates)
    if parse_options is None or not parse_options.allows_running_counts or not (as_stream or plan.stream):
        return Fetching(as_stream)
    watches_budget = retry is not None and retry.budget is not None
    may_lose_cached = parse_options.ends_runaways and parse_options.style.reports_cached_tokens
    may_stop_early = (bool(parse_options.answer_stops) or may_lose_cached) and not parse_options.hides_usage
    return Fetching(as_stream, counts=watches_budget or may_stop_early or (plan.stream and api.begins_with_usage))


def look_up_unstreamed(plan: Plan) -> Steps[Json]:
    """The members that the engine's whole chat would have had besides those of its stream."""
    route = plan.parse_options.style.weights_route if plan.parse_options else None
    if route is None:
        return {}
    arrival = yield Attempt(route, b"", Purpose.LOOK_UP, plan)
    version = (jsonio.object_in(arrival.body) or {}).get("weight_version")
    return {} if version is None else {"metadata": {"weight_version": version}}
