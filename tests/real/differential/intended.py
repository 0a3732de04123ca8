"""Every way in which a reply through the sidecar may differ from the bare engine's, and why. Any other is a fault."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tests.real.differential.compare import ABSENT, Difference
from tests.real.differential.members import UNREADABLE_SWITCHES
from tests.real.differential.routes import MESSAGES, RESPONSES

TRANSLATED = (RESPONSES, MESSAGES)
_PROMPT = r"^usage\.(prompt|total)_tokens$|prompt_token_ids|usage\.input_tokens$"


@dataclass(frozen=True)
class Intended:
    reason: str
    paths: str
    """A pattern for the members that it may change."""
    applies: Callable[[Difference], bool]

    def covers(self, difference):
        return bool(re.search(self.paths, difference.path)) and self.applies(difference)


def _is_served_only_through(difference):
    return difference.bare.failed and not difference.through.failed


def _has_an_unreadable_switch(difference):
    member = str(difference.through.members.get("error.param")).partition(".")[0]
    return difference.through.status == 400 and {member: difference.case.body.get(member)} in UNREADABLE_SWITCHES


def _only_the_sidecar_delivers_the_wish(difference):
    wish = difference.case.wish
    return difference.through.said() == wish and difference.bare.said() != wish


def _switches_thinking_off(difference):
    body = difference.case.body
    is_off = body.get("reasoning_effort") == "none" or body.get("thinking") in (False, {"type": "disabled"})
    return is_off and _prompt_growth(difference) == 1


def _was_stopped_in_its_reasoning(difference):
    was_empty = not difference.bare.said().content and bool(difference.bare.said().reasoning)
    return bool(difference.case.body.get("stop")) and was_empty and bool(difference.through.said().content)


def _is_whole_with_tools_and_stopped(difference):
    body, members = difference.case.body, difference.bare.members
    matched = members.get("choices.0.matched_stop") or members.get("choices.0.stop_reason")
    return bool(body.get("tools")) and not body.get("stream") and isinstance(matched, str)


def _lacks_only_end_tokens(difference):
    without_them = str(difference.was).replace("<|im_end|>", "")
    return bool(difference.case.body.get("ignore_eos")) and difference.now == without_them


def _has_a_strict_tool(difference):
    is_strict = any(tool.get("function", {}).get("strict") for tool in difference.case.body.get("tools", ()))
    return is_strict and -6 < _prompt_growth(difference) < 0


def _names_one_of_several_tools(difference):
    body = difference.case.body
    return isinstance(body.get("tool_choice"), dict) and len(body["tools"]) > 1 and _prompt_growth(difference) > 0


def _prompt_growth(difference):
    """In tokens; 0 where the replies do not tell."""
    for path in ("usage.prompt_tokens", "prompt_token_ids.", "usage.input_tokens", "message_delta.usage.input_tokens"):
        was, now = (
            reply.members.get(path) or sum(path in name for name in reply.members)
            for reply in (difference.bare, difference.through)
        )
        if was != now:
            return now - was
    return 0


def _follows_an_earlier_call(difference):
    has_earlier_call = any("tool_calls" in message for message in difference.case.body["messages"])
    name, _, number = difference.was.rpartition(":")
    return has_earlier_call and difference.now == f"{name}:{int(number) + 1}"


def _ends_with_a_call(difference):
    return (difference.was, difference.now) == ("stop", "tool_calls") and bool(difference.bare.said().calls)


def _is_a_cut_call(difference):
    return difference.bare.members.get("choices.0.finish_reason") == "length" and difference.now == ABSENT


def _streams_with_stop_strings(difference):
    body = difference.case.body
    has_stops = bool(body.get("stop") or body.get("stop_sequences"))
    return has_stops and bool(body.get("stream")) and difference.now != ABSENT and difference.now > difference.was


def _opens_the_inline_reasoning(difference):
    return difference.case.body.get("separate_reasoning") is False and difference.now == f"<think>{difference.was}"


def _hides_reasoning(difference):
    return difference.case.body.get("include_reasoning") is False


def _streams_without_reasoning(difference):
    return _hides_reasoning(difference) and difference.case.body["stream"] and difference.was is None


def _is_translated(difference):
    return difference.case.path.startswith(TRANSLATED)


def _was_null_in_a_translated_reply(difference):
    return _is_translated(difference) and difference.was is None


def _has_tools_in_chats_shape(difference):
    return _is_translated(difference) and bool(difference.case.body.get("tools")) and difference.now < difference.was


def _is_fitted(difference):
    return difference.case.is_fitted and difference.now != ABSENT and difference.now > 0


def _ends_at_a_stop_sequence(difference):
    has_sequences = bool(difference.case.body.get("stop_sequences"))
    return has_sequences and (difference.was, difference.now) == ("end_turn", "stop_sequence")


def _is_the_sidecars_own_refusal(difference):
    return difference.through.members.get("error.type") == "invalid_request_error"


INTENDED = (
    Intended(
        "A request that the bare engine refuses is served, where its meaning is clear.",
        "^status$",
        _is_served_only_through,
    ),
    Intended(
        "A thinking switch with no readable meaning is a 400 that names it. The engines ignore it, or take any text "
        "for on, and no rule could hold against that.",
        "^status$",
        _has_an_unreadable_switch,
    ),
    Intended(
        "The client gets exactly what the model wanted to say, where the bare engine ignores a thinking switch, leaks "
        "a marker, or has a grammar that refuses valid arguments. Token counts follow the text.",
        r"^usage\.|token_ids|weight_versions|\.(logprobs|finish_reason|matched_stop)"
        r"|\.message\.(content|reasoning|tool_calls)",
        _only_the_sidecar_delivers_the_wish,
    ),
    Intended(
        "Thinking off closes the reasoning block in the prompt. Bare vLLM ignores `thinking`, and passes the effort "
        "`none` only to its parser.",
        _PROMPT,
        _switches_thinking_off,
    ),
    Intended(
        "A stop string ends only the answer, so a reply that the bare engine ends in its reasoning goes on.",
        r"\.(matched_stop|stop_reason)$",
        _was_stopped_in_its_reasoning,
    ),
    Intended(
        "End tokens that the model writes past are dropped. Bare SGLang shows them when it parses calls.",
        r"\.message\.content$",
        _lacks_only_end_tokens,
    ),
    Intended(
        "With tools, the sidecar looks for the stop strings, since one inside a call would lose it. The engine writes "
        "a whole reply to its end, and the counts say so.",
        r"^usage\.(completion|total)_tokens$|weight_versions",
        _is_whole_with_tools_and_stopped,
    ),
    Intended(
        "On vLLM the word `strict` is taken out of a tool, and so out of the prompt. The sidecar's tag enforces the "
        "schema, and vLLM would offer a second grammar beside it.",
        _PROMPT,
        _has_a_strict_tool,
    ),
    Intended(
        "A named choice keeps every tool in the prompt, so that the prefix cache survives. Bare SGLang cuts them.",
        _PROMPT,
        _names_one_of_several_tools,
    ),
    Intended(
        "Kimi's calls are numbered through the whole conversation, so that no id repeats.",
        r"\.tool_calls\.\d+\.id$",
        _follows_an_earlier_call,
    ),
    Intended(
        "A reply with a call always finishes with `tool_calls`. Bare vLLM says `stop` after a named choice.",
        r"\.finish_reason$",
        _ends_with_a_call,
    ),
    Intended(
        "A call that the token limit cut short is left out, so that no client runs half a call.",
        r"\.tool_calls\.",
        _is_a_cut_call,
    ),
    Intended(
        "All reasoning tokens are counted. Bare vLLM misses some while it holds text back for a stop string.",
        r"\.reasoning_tokens$",
        _streams_with_stop_strings,
    ),
    Intended(
        "In a stream, the sidecar looks for the stop strings. The chunk that holds one may hold later tokens too, and "
        "the counts say so.",
        r"usage\.(completion|output|total)_tokens$",
        _streams_with_stop_strings,
    ),
    Intended(
        "Reasoning that is left in `content` begins with its opener, also where the prompt held that.",
        r"\.message\.content$",
        _opens_the_inline_reasoning,
    ),
    Intended(
        "Hidden reasoning is not streamed. Bare vLLM sends deltas whose `reasoning` is null.",
        r"\.message\.reasoning$",
        _streams_without_reasoning,
    ),
    Intended(
        "Responses and Messages are written by the sidecar, to their specifications. A member that the engine's own "
        "route sends as null may be left out, or have its default.",
        "",
        _was_null_in_a_translated_reply,
    ),
    Intended(
        "A response echoes a member that its request left out as the specification's default, as an engine may not. "
        "A message's `phase` is known only once it is done.",
        r"(^|\.)(tool_choice|service_tier|tools\.\d+\.strict)$|output_item\.added\.item\.phase$",
        _is_translated,
    ),
    Intended(
        "vLLM's counts for the tools that it hosts are left out. A request that can use one is not translated.",
        r"_per_turn$|tool_output_tokens$",
        _is_translated,
    ),
    Intended(
        "Tools are rendered as the chat route renders them, which on SGLang takes fewer tokens than on Responses.",
        r"usage\.(input|total)_tokens$",
        _has_tools_in_chats_shape,
    ),
    Intended(
        "The model is told of what it cannot take, and is shown tools and roles in a form that it knows. The bare "
        "engines drop these, or print them as they come.",
        r"(input|total)_tokens$",
        _is_fitted,
    ),
    Intended(
        "A message that a stop sequence ends says so. Bare SGLang says `end_turn`.",
        r"stop_reason$",
        _ends_at_a_stop_sequence,
    ),
    Intended(
        "A request that the sidecar itself finds malformed gets the engine's status, with an error in OpenAI's shape.",
        r"^(error\.)?(object|message|type|param|code)$",
        _is_the_sidecars_own_refusal,
    ),
)
