"""The flat names of Engine, until every caller reads `release` and `spelling`."""

from collections.abc import Callable, Mapping
from typing import Any, cast

from sidecar.engines.release import Quirks, Release
from sidecar.engines.spelling import Spelling
from sidecar.jsonio import Json


class OldNames:
    @property
    def _row(self) -> Release:
        return cast(Release, cast(Any, self).release)

    @property
    def _speller(self) -> Spelling:
        return cast(Spelling, cast(Any, self).spelling)

    @property
    def is_upset_by_a_grammar(self) -> bool:
        return bool(cast(Any, self).first_grammar_pins_backend)

    @property
    def constraint_fields(self) -> tuple[str, ...]:
        return self._row.constraint_fields

    @property
    def reads_require_reasoning(self) -> bool:
        return self._row.reads_require_reasoning

    @property
    def gives_raw_text(self) -> bool:
        return self._row.gives_raw_text

    @property
    def appends_continuation(self) -> bool:
        return self._row.appends_continuation

    @property
    def gates_adaptive(self) -> bool:
        return self._row.gates_adaptive

    @property
    def history_reasoning(self) -> str | None:
        return self._row.history_reasoning

    @property
    def validates_schemas(self) -> bool:
        return self._row.validates_schemas

    @property
    def budgets_everywhere(self) -> bool:
        return self._row.budgets_everywhere

    @property
    def streams_token_ids(self) -> bool:
        return self._row.streams_token_ids

    @property
    def health_may_generate(self) -> bool:
        return self._row.health_may_generate

    @property
    def budget_flags(self) -> str:
        return self._row.budget_flags

    @property
    def tag_flags(self) -> str:
        return self._row.tag_flags

    @property
    def reads_message_tools(self) -> bool:
        return self._row.reads_message_tools

    @property
    def quirks(self) -> Mapping[str, Quirks]:
        return self._row.quirks

    @property
    def extra_roles(self) -> Mapping[str, tuple[str, ...]]:
        return self._row.extra_roles

    @property
    def unread_settings(self) -> Mapping[str, tuple[str, ...]]:
        return self._row.unread_settings

    @property
    def unplanned_routes(self) -> tuple[str, ...]:
        return self._row.unplanned_routes

    @property
    def messages_efforts(self) -> tuple[str, ...]:
        return self._row.messages_efforts

    @property
    def implies_responses_effort(self) -> bool:
        return self._row.implies_responses_effort

    @property
    def efforts(self) -> tuple[str, ...]:
        return self._row.efforts

    @property
    def lifts_gate(self) -> bool:
        return self._row.lifts_gate

    @property
    def stream_options_imply_usage(self) -> bool:
        return self._row.stream_options_imply_usage

    @property
    def takes_token_ids(self) -> bool:
        return self._row.takes_token_ids

    @property
    def longest_lists(self) -> Mapping[str, int]:
        return self._row.longest_lists

    @property
    def checks_responses_model(self) -> bool:
        return self._row.checks_responses_model

    @property
    def thinking_kwargs(self) -> Callable[..., Json]:
        return self._speller.thinking_kwargs

    @property
    def flags(self) -> Callable[..., str]:
        return self._speller.flags

    @property
    def offer_tools(self) -> Callable[..., None]:
        return self._speller.offer_tools

    @property
    def set_tag_beside_arguments(self) -> Callable[..., None]:
        return self._speller.set_tag_beside_arguments

    @property
    def prepare_parsing(self) -> Callable[..., tuple[str, ...]]:
        return self._speller.prepare_parsing

    @property
    def skip_reasoning_parser(self) -> Callable[..., None]:
        return self._speller.skip_reasoning_parser

    @property
    def lift_gate(self) -> Callable[..., None]:
        return self._speller.lift_gate

    @property
    def brings_prompt(self) -> Callable[..., bool]:
        return self._speller.brings_prompt

    @property
    def own_budget(self) -> Callable[..., tuple[str, int] | None]:
        return self._speller.own_budget

    @property
    def set_budget(self) -> Callable[..., None]:
        return self._speller.set_budget

    @property
    def set_messages_thinking(self) -> Callable[..., bool]:
        return self._speller.set_messages_thinking
