"""Decides which of a chat's members the reply is held to."""

from sidecar.planner.chat.request import ChatRequest
from sidecar.planner.demands import Demands
from sidecar.planner.grammar.tools import ToolChoice
from sidecar.planner.sampling import Sampling
from sidecar.profile.profile import Profile
from sidecar.schema.check import Check


def decide_demands(profile: Profile, request: ChatRequest, choice: ToolChoice, sampling: Sampling) -> Demands:
    """A rule that says `pass` asks for what the model wrote, however wrong that is."""
    can_be_read = profile.syntax.calls is not None or bool(profile.engine.parses_tools)  # or a call comes as text
    call = choice.forced and can_be_read and profile.on_missing_call == "retry"
    toolset = choice.toolset
    if profile.on_bad_call == "pass":
        return Demands(toolset, call)
    constraint, answer = request.constraint, None
    if constraint and constraint.kind == "json" and not choice.forced and _answer_stands_alone(request, sampling):
        # A grammar and a validator differ over what an email address or a URI is, so one of them judges `format`.
        answer = Check(constraint.value, checks_formats=constraint.loses_format)
    return Demands(
        offered=toolset,
        call=call,
        one_call_at_most=not choice.parallel,
        allowed_tools=choice.names if toolset and request.names_tools else None,
        strict_tools=toolset.strict_names if toolset else frozenset(),
        answer=answer,
    )


def _answer_stands_alone(request: ChatRequest, sampling: Sampling) -> bool:
    """False if the client has asked for text around it, or for the rest of an answer that it began."""
    shows_end_token = sampling.values.get("ignore_eos") or (request.keeps_stop and request.wants_special_tokens)
    return not shows_end_token and request.conversation.continuation is None
