"""Reads `sidecar_details`, and decides what the reply may show of its generations. The engine never sees the member."""

from collections.abc import Callable
from dataclasses import replace

from sidecar import jsonio
from sidecar.body import Body
from sidecar.errors import RequestError
from sidecar.formats import Start, Tool
from sidecar.planner.grammar.toolset import read_toolset
from sidecar.planner.plan import ClientsPrompts, Details, ParseOptions, Plan
from sidecar.planner.routes.raw_prompt import modes_of_ids
from sidecar.planner.thinking.opening import usual_start
from sidecar.profile import Profile, block_state, generation_prompt
from sidecar.rules.settings import DETAILS

_PROMPT_ROUTES = ("/v1/completions", "/generate")


def plan_with_details(route: str, body: Body, profile: Profile, plan: Callable[[Body], Plan]) -> Plan:
    """For a body that has the member. `plan` plans one that lacks it, so asking changes nothing for the engine."""
    given = body.get(DETAILS)
    if given is not None and not isinstance(given, bool | dict):
        raise RequestError(f'{DETAILS} must be true, false or an object such as {{"tools": [...]}}', DETAILS)
    tools = _read_tools(jsonio.as_object(given))
    body.remove(DETAILS)
    planned = plan(Body(body.encode()))
    if given is None or given is False:
        return planned
    if route in _PROMPT_ROUTES:
        return replace(planned, details=Details(prompts=_read_prompts(body, profile, tools)))
    return replace(planned, details=Details(hides_text=body.get("include_reasoning", bool) is False))


def _read_tools(given: jsonio.Json) -> tuple[Tool, ...]:
    if unknown := sorted(given.keys() - {"tools"}):
        raise RequestError(f"{DETAILS} has no member {unknown[0]!r:.100}; it takes only tools", DETAILS)
    try:
        return read_toolset(jsonio.dumps(given.get("tools"))).tools
    except RequestError as error:
        raise RequestError(f"{DETAILS}.{error}", f"{DETAILS}.{error.param}") from None


def _read_prompts(body: Body, profile: Profile, tools: tuple[Tool, ...]) -> ClientsPrompts:
    written = bytes(body.raw("prompt") or body.raw("text") or body.raw("input_ids") or b"")
    texts: tuple[str, ...] = ()
    if b'"' in written:
        given = jsonio.loads(written)
        texts = tuple(map(jsonio.as_text, given if isinstance(given, list) else [given]))
        starts: list[Start | None] = [_start_after_text(text, profile) for text in texts]
    else:
        starts = [_start_in_mode(mode, profile) for mode in modes_of_ids(written, profile)]
    parse_options = None
    if profile.has_format:
        callable_tools = tools if profile.syntax.calls else None
        mends = profile.options.mend_calls == "on"
        parse_options = ParseOptions(profile.syntax, Start.BEFORE, callable_tools, mends=mends)
    return ClientsPrompts(tuple(starts), parse_options, echoed=texts if body.get("echo", bool) else None)


def _start_after_text(prompt: str, profile: Profile) -> Start:
    """The client may have begun the reasoning itself. An opener in an earlier message opens nothing."""
    reasoning = profile.syntax.reasoning
    if reasoning is None or block_state(prompt, reasoning) == "closed":
        return Start.AFTER
    _, opener, after_opener = prompt.rpartition(reasoning.opener.strip())
    if not opener or reasoning.closer.strip() in after_opener:
        return Start.BEFORE
    header = generation_prompt(profile.engine.prompts.get("on", "")).strip()
    return Start.BEFORE if header and header in after_opener else Start.INSIDE


def _start_in_mode(mode: str | None, profile: Profile) -> Start | None:
    """`mode` is what the end of a prompt of token ids shows, if anything."""
    start = usual_start(profile, mode or "on")
    return None if mode is None and start is Start.INSIDE else start
