"""A chat request, less its messages, read once into typed values."""

from msgspec import Raw, Struct

from sidecar.body import Body
from sidecar.engines import Engine
from sidecar.errors import RequestError
from sidecar.jsonio import as_object
from sidecar.planner.context import can_be_resent
from sidecar.planner.grammar.constraint import Constraint, read_constraint
from sidecar.planner.grammar.tools import ToolChoice, read_tool_choice
from sidecar.planner.history.conversation import ConversationFacts
from sidecar.planner.sampling import Given, RouteMembers, read_sampling
from sidecar.planner.thinking.requested import Asked, read_asked
from sidecar.profile import Decision, Profile, RequestSource

CHAT = "/v1/chat/completions"
LENGTHS = ("max_completion_tokens", "max_tokens")
CHAT_MEMBERS = RouteMembers({"max_tokens": LENGTHS})
_TOKEN_DETAILS = (
    *("logprobs", "echo", "use_beam_search", "return_token_ids", "return_token_offsets", "return_prompt_text"),
    *("return_meta_info", "return_hidden_states", "return_routed_experts", "return_prompt_token_ids"),
    *("return_input_ids_in_sglext", "return_output_ids_in_sglext", "return_sampling_mask", "return_weight_versions"),
    *("return_cached_tokens_details", "return_spec_tokens_details"),
)


class ChatRequest(Struct, frozen=True):
    conversation: ConversationFacts
    asked: Asked
    sampling: Given
    choice: ToolChoice
    names_choice: bool
    """Whether it has a `tool_choice`."""
    names_tools: bool
    """Whether that lists the tools which may be called."""
    constraint: Constraint | None
    stream: bool
    wants_usage: bool
    wants_running_usage: bool
    wants_token_details: bool
    """Logprobs, token ids or the like, which describe one whole generation."""
    keeps_stop: bool
    wants_special_tokens: bool
    hides_reasoning: bool
    wants_inline_reasoning: bool
    brings_prompt: bool
    """It names the tokens of its prompt, so no template runs."""
    input_ids: Raw | None
    can_be_resent: bool


def read_chat(body: Body, profile: Profile, conversation: ConversationFacts) -> ChatRequest:
    engine = profile.engine
    declared = conversation.declared_tools
    choice = read_tool_choice(body, declared if engine.release.reads_message_tools else None)
    if choice.forced and choice.toolset is None and declared is None:
        raise RequestError(f"tool_choice {choice.kind} needs at least one tool", "tool_choice")
    constraint = read_constraint(body, engine)
    asked = read_asked(body, profile, strict=True)
    if conversation.prompt_modes:
        _add_prompt_switch(asked, profile, conversation)
    return ChatRequest(
        conversation=conversation,
        asked=asked,
        sampling=read_sampling(body, CHAT_MEMBERS),
        choice=choice,
        names_choice=body.get("tool_choice") is not None,
        names_tools=isinstance(body.get("tool_choice"), dict),
        constraint=constraint,
        stream=bool(body.get("stream", bool)),
        wants_usage=_wants_usage(body, engine),
        wants_running_usage=bool(as_object(body.get("stream_options")).get("continuous_usage_stats")),
        wants_token_details=_asks_for_any(body, _TOKEN_DETAILS) or body.get("prompt_logprobs") is not None,
        keeps_stop=_asks_for_any(body, ("include_stop_str_in_output", "no_stop_trim")),
        wants_special_tokens=body.get("skip_special_tokens") is False,
        hides_reasoning=body.get("include_reasoning", bool) is False,
        wants_inline_reasoning=engine.release.gives_raw_text and body.get("separate_reasoning", bool) is False,
        brings_prompt=engine.spelling.brings_prompt(body),
        input_ids=body.raw("input_ids"),
        can_be_resent=can_be_resent(body),
    )


def _wants_usage(body: Body, engine: Engine) -> bool:
    options = body.get("stream_options")
    return isinstance(options, dict) and bool(options.get("include_usage", engine.release.stream_options_imply_usage))


def _asks_for_any(body: Body, names: tuple[str, ...]) -> bool:
    return any(body.get(name) for name in names if name in body)


def _add_prompt_switch(asked: Asked, profile: Profile, conversation: ConversationFacts) -> None:
    """The template obeys it over its arguments, so it is the strongest claim."""
    reasoning = profile.syntax.reasoning
    assert reasoning is not None
    assert reasoning.prompt_switch is not None
    switch = reasoning.prompt_switch
    words = {"on": switch.on, "off": switch.off}
    claims = [
        Decision(mode, f"{words[mode]} in the {switch.role} message", RequestSource("messages"))
        for mode in conversation.prompt_modes
    ]
    asked.modes = claims + asked.modes
    asked.template_modes = claims + asked.template_modes
