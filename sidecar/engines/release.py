"""What a release of an engine can do, as data. Each engine's folder has the rows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

THREE_EFFORTS = ("low", "medium", "high")
SEVEN_EFFORTS = ("none", "minimal", *THREE_EFFORTS, "xhigh", "max")
COMMON_CONTENT_PARTS = ("text", "thinking", "tool_reference", "image_url", "audio_url", "input_audio", "video_url")

_VERSION = re.compile(r"v?(\d{1,4})\.(\d{1,4})\.(\d{1,4})")
_PRERELEASE = re.compile(_VERSION.pattern + r"\.?(?:dev|rc|a|b)")
_LATEST_REMINDER = dict.fromkeys(("deepseek_v4", "deepseek_v41"), ("latest_reminder",))

Numbers = tuple[int, int, int]
Changes = Mapping[str, Any]
"""Fields of a `Release`, and their new values."""


@dataclass(frozen=True)
class Quirks:
    """What a release does differently for one format."""

    efforts: tuple[str, ...] = ()
    """The only efforts that it takes; empty for those of the format."""
    takes_whole_effort: bool = False
    """An effort may be a whole number, among the template's arguments."""
    prints_arguments: bool = False
    """The prompt states `response_format` and `tool_choice`, which the template's arguments can stand in for."""
    prints_response_format: bool = False
    """The prompt states `response_format`, and nothing can stand in for it."""
    renders_continued_reasoning: bool = False
    """A continued message keeps its reasoning field, though the engine otherwise `appends_continuation`."""
    gate_needs_effort: bool = False
    parsers_need_each_other: bool = False
    """Either of its two parsers, run alone, loses what the other would have taken."""
    offers_own_tag: bool = False
    """Its tool parser accepts any call to an offered tool, as an alternative to the request's grammar."""


@dataclass(frozen=True, slots=True)
class ReplyStyle:
    """Where the engines' chat replies differ, for the parts that the sidecar writes in their place."""

    stop_member: str | None = None
    """The member of a choice that names the stop string which ended it."""
    counts_markers: bool = False
    """Whether its `reasoning_tokens` include the markers around the reasoning."""
    fingerprints_last_chunk: bool = False
    """Whether only a stream's last chunk has `system_fingerprint`, be that the finish or the usage."""
    fingerprint: str | None = None
    nulls_at_finish: tuple[str, ...] = ()
    """The members that only the finishing chunk's choice has, and that are null unless they were asked for."""
    tokenize_route: str | None = None
    reports_cached_tokens: bool = False
    weights_route: str | None = None
    """Where it names the version of its weights, which a whole reply has in `metadata` and a stream lacks."""


UNKNOWN_STYLE = ReplyStyle()


@dataclass(frozen=True)
class Release:
    """The defaults are what is assumed of a frontend that the probe does not recognise."""

    # Grammars
    constraint_fields: tuple[str, ...] = ("regex", "ebnf", "structured_outputs")
    """The fields besides `response_format` in which it reads a grammar."""
    takes_tags: bool = True
    """False if no flag makes it take a structural tag."""
    takes_full_tags: bool = True
    """Whether it pins an xgrammar that has every node which our tags are made of."""
    shares_one_backend: bool = True
    """Whether the first constrained request fixes the grammar backend for all later ones."""
    falls_back_to_other_backend: bool = False
    """Whether a schema that xgrammar cannot enforce is given to a backend that can."""
    tag_flags: str = ""
    """What selects the grammar backend that takes structural tags."""

    # The gate
    reads_require_reasoning: bool = False
    gates_adaptive: bool = True
    """Whether the gate is armed when a model is left to choose whether to think."""
    lifts_gate: bool = False
    """Whether it obeys `Spelling.lift_gate`. Undocumented."""
    hiding_reasoning_lifts_gate: bool = False
    """Whether a grammar holds from the first token under `include_reasoning: false`. Undocumented."""

    # Thinking
    efforts: tuple[str, ...] = ()
    """The values of `reasoning_effort` that it accepts; empty for any."""
    takes_budget: bool = False
    """Whether it can enforce a thinking budget, given a reasoning parser."""
    budget_flags: str = ""
    """What else it needs for that."""
    budget_parsers: tuple[str, ...] = ()
    """The only reasoning parsers with which it does; empty for all."""
    budgets_everywhere: bool = False
    """Whether its thinking budget also works on /v1/responses and /v1/messages."""

    # Its own parsers
    gives_raw_text: bool = False
    """Whether a request can go round its reasoning parser."""
    takes_token_ids: bool = False
    """Whether it turns a chat into token ids, and takes those in place of the chat's own prompt."""
    model_parsers: tuple[str, ...] = ()
    """The parsers that suit the model of the same name better than its format's usual ones do."""
    garbling_parsers: tuple[str, ...] = ()
    """The reasoning parsers that change the text without taking the reasoning out."""
    readable_tool_names: Mapping[str, re.Pattern[str]] = field(default_factory=dict)
    """By the name of the format, the only names of tools that its parser reads in the model's own syntax."""
    refuses_tools_without_parser: bool = False
    forces_calls_without_parser: bool = False
    forces_calls_by_tag: bool = False
    """Whether its tool parser enforces a required or named choice with a structural tag."""

    # The prompt
    history_reasoning: str | None = None
    """The field in which it reads an earlier turn's reasoning."""
    appends_continuation: bool = False
    """Whether a continued message is pasted after the generation prompt, rather than rendered as a turn."""
    may_ignore_prompt_ids: bool = False
    """Whether its flags decide if a chat can name the tokens of its prompt."""
    reads_message_tools: bool = False
    """Whether tools declared inside a system message count as offered."""
    validates_schemas: bool = False
    """Whether it refuses a tool whose schema is not valid in draft 2020-12."""
    content_parts: tuple[str, ...] = ()
    """The types of content part that it reads."""
    extra_roles: Mapping[str, tuple[str, ...]] = field(default_factory=_LATEST_REMINDER.copy)
    """By the name of the format, the roles that its renderer reads besides chat's own."""
    quirks: Mapping[str, Quirks] = field(default_factory=dict)
    """By the name of the format."""

    # The reply
    reply_style: ReplyStyle = UNKNOWN_STYLE
    streams_token_ids: bool = False
    stream_options_imply_usage: bool = False
    """Whether `include_usage` may be on by default, once a request has `stream_options` at all."""
    forced_usage_is_running: bool = False
    """Whether the flag that forces usage into a stream puts it in every chunk."""
    usage_shows_reasoning_parser: bool = False
    """Whether usage has `completion_tokens_details` exactly when there is a reasoning parser."""

    # Its routes
    longest_lists: Mapping[str, int] = field(default_factory=dict)
    """By setting, the most items that it accepts."""
    unread_settings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By route, the settings for which it has no member there."""
    unplanned_routes: tuple[str, ...] = ()
    """Where it generates from a body that the sidecar does not read."""
    health_may_generate: bool = True
    """Whether its `/health` may cost it a token."""
    messages_efforts: tuple[str, ...] = (*THREE_EFFORTS, "xhigh", "max")
    """The values of `output_config.effort` that it accepts on /v1/messages."""
    messages_thinking_needs_parser: bool = False
    """Whether /v1/messages switches thinking only with a reasoning parser."""
    implies_responses_effort: bool = False
    """Whether on /v1/responses a `reasoning` object with no effort stands for `medium`."""
    checks_responses_model: bool = False
    """Whether its own /v1/responses refuses a model's name that its chat route would serve."""
    hosted_tools: frozenset[str] = frozenset()
    """The built-in tools that its own /v1/responses can run for gpt-oss."""
    hosts_tools_with_parsers: bool = False
    """Whether it runs them for any other model too, given both parsers."""

    is_unseen: bool = False
    """Nobody has read or run this release, so the row is an older one's."""

    def unseen(self) -> Self:
        """For a later release, which may have dropped what was never documented. Only the probe can give that back."""
        return replace(self, is_unseen=True, lifts_gate=False, hiding_reasoning_lifts_gate=False)


class Releases:
    """One engine's rows."""

    def __init__(self, oldest: Release, changes: Mapping[str, Changes], unnumbered: Changes, hidden: Changes) -> None:
        """`changes`: oldest first, each release and what differs from the one before. The last is the current one.

        `unnumbered`: what differs from `oldest` for a version that means nothing, as that of a build from source.
        `hidden`: what differs from that where the engine gives no version at all.
        """
        self.current = next(reversed(list(changes)), None)
        self._unnumbered = replace(oldest, **unnumbered)
        self._hidden = replace(self._unnumbered, **hidden)
        self._rows: dict[Numbers, Release] = {(0, 0, 1): oldest}
        release = oldest
        for version, changed in changes.items():
            release = self._rows[_numbers(version)] = replace(release, **changed)

    def find(self, version: str | None) -> Release:
        if version is None:
            return self._hidden
        numbers = _numbers(version)
        earlier = [first for first in self._rows if first <= numbers]
        if not earlier:
            return self._unnumbered
        release = self._rows[max(earlier)]
        if numbers > max(self._rows) or _PRERELEASE.match(version):
            return release.unseen()
        return release


def _numbers(version: str) -> Numbers:
    found = _VERSION.match(version)
    if found is None:
        return 0, 0, 0
    return int(found[1]), int(found[2]), int(found[3])
