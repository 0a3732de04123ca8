"""What every step of planning one attempt shares."""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw

from sidecar.body import Body
from sidecar.formats.tags import Cap
from sidecar.planner.plan import (
    Addition,
    AdditionKind,
    Amendments,
    DoubtedBlock,
    ParseOptions,
    Plan,
    Request,
    Retry,
    Upstream,
)
from sidecar.profile import Decision, Ledger, Profile, RuleSource
from sidecar.rules import Situation


class Context:
    """Deciding reads the profile and writes to the ledger and the additions. It never holds the body."""

    def __init__(self, route: str, profile: Profile, default_thinking: str | None, amendments: Amendments) -> None:
        self.route = route
        self.profile = profile
        self.engine = profile.engine
        self.default_thinking = default_thinking
        self.amendments = amendments
        self.ledger = Ledger(dict(profile.decisions), list(profile.unmet))
        self.additions: list[Addition] = []
        self.situation = Situation()
        self.store: Decision | None = None
        self.budget: Cap | None = None
        self.starts_in_reasoning = False
        self.doubted_block: DoubtedBlock | None = None
        if caller := profile.scope.caller:
            origin = caller.place.origin
            self.ledger.decisions["caller"] = Decision(caller.name, f"the caller at {origin}", RuleSource(origin))

    def withholds(self, kind: AdditionKind) -> bool:
        return kind in self.amendments.without

    def add(self, kind: AdditionKind, written: Mapping[str, Any], *other_words: str) -> None:
        """List something that the sidecar puts into the request unasked."""
        words = (*map(str.lower, written), *other_words)
        self.additions.append(Addition(kind, words))

    def finish(
        self,
        body: Body,
        request: Request | None,
        *,
        length: int | None = None,
        parse_options: ParseOptions | None = None,
        strays: tuple[bytes, ...] = (),
        tag: Raw | None = None,
        retry: Retry | None = None,
        upstream: Upstream = Upstream.DIRECT,
        uses_legacy_functions: bool = False,
    ) -> Plan:
        """The Plan for a body that is written, but for the name of its model."""
        alias, caller, echoed = self.profile.alias, self.profile.scope.caller, None
        if alias:
            echoed = body.get("model", str) if alias.glob else alias.name
            body.set("model", alias.target)
        additions = tuple(self.additions)
        if not can_be_resent(body):
            length, additions = None, ()
        return Plan(
            route=self.route,
            body=body.encode(),
            stream=bool(body.get("stream", bool)),
            model_label=self.profile.label,
            decisions=self.ledger.decisions,
            unmet=tuple(dict.fromkeys(self.ledger.unmet)),
            notes=tuple(self.ledger.notes),
            model=alias.target if alias else self.profile.model,
            alias=echoed,
            caller=caller.name if caller else None,
            situation=self.situation,
            budget=self.budget,
            starts_in_reasoning=self.starts_in_reasoning,
            doubted_block=self.doubted_block,
            uses_legacy_functions=uses_legacy_functions,
            parse_options=parse_options,
            strays=strays,
            encoded_tag=tag,
            retry=retry,
            length=length,
            additions=additions,
            request=request,
            upstream=upstream,
        )


def can_be_resent(body: Body) -> bool:
    """With disaggregated serving, two servers meet over one generation, so it cannot be sent to one of them again.

    A refusal or a finished reply frees what these members name: SGLang 1.0.1's room, vLLM 0.35's remote blocks.
    """
    return body.get("bootstrap_room") is None and not body.get("kv_transfer_params")
