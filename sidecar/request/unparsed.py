"""Plans the routes whose replies are not parsed: aliases, thinking and sampling rules still hold there."""

from sidecar.body import checked
from sidecar.request.draft import Draft
from sidecar.request.plan import Decision, Plan
from sidecar.request.settings import Fields, settle
from sidecar.request.spellings import Asked, effort_to_send, read_spellings, write_responses_spellings
from sidecar.request.thinking import Thinking
from sidecar.rules import Policy

_LEAST_BUDGET = 1024
_RESPONSES = Fields({"max_tokens": ("max_output_tokens",)})
_MESSAGES = Fields({"stop": ("stop_sequences",)})
_COMPLETIONS = Fields(templated=False, unset={"max_tokens": 16})


def plan_responses(draft: Draft) -> Plan:
    asked = read_spellings(draft.body, strict=False)
    thinking = draft.thinking(asked)
    if draft.profile.wired or thinking.ruled:
        write_responses_spellings(draft.body, draft.profile, thinking.written, thinking.effort)
    policy = draft.settings(thinking, _RESPONSES)
    if draft.profile.engine.budgets_everywhere:
        draft.budget(asked, policy, thinking.acts)
    elif thinking.acts != "off" and (budget := _ruled_budget(asked, policy)):
        draft.ignore_budget(budget, f"{draft.profile.engine.name} takes no budget on {draft.route}")
    return draft.plan()


def plan_messages(draft: Draft) -> Plan:
    body = draft.body
    given = body.get("thinking")
    if isinstance(given, dict) and given.get("type") == "between_tools":  # this API's own, and off for vLLM
        body.set("thinking", {"type": "disabled"})
    asked = read_spellings(body, strict=False)
    effort = checked((body.get("output_config", dict) or {}).get("effort"), str, "output_config.effort")
    asked.add(asked.efforts, effort, "output_config.effort")
    if isinstance(given, bool):
        body.remove("thinking")
    thinking = draft.thinking(asked)
    if thinking.written and (draft.profile.wired or thinking.ruled or isinstance(given, bool)):
        _write_messages_thinking(draft, thinking, thinking.written)
    policy = draft.settings(thinking, _MESSAGES)
    if thinking.acts != "off":
        _write_messages_budget(draft, _ruled_budget(asked, policy), policy)
    return draft.plan()


def _ruled_budget(asked: Asked, policy: Policy) -> Decision | None:
    budget = settle("thinking_budget", asked.budgets, policy)
    return budget if budget and not budget.by_request else None


def _write_messages_budget(draft: Draft, budget: Decision | None, policy: Policy) -> None:
    """This API takes a budget of at least 1,024, and only if it is below `max_tokens`."""
    body, engine = draft.body, draft.profile.engine
    length = body.get("max_tokens", int) or 0
    if budget and engine.has_budget and engine.budgets_everywhere and budget.value >= _LEAST_BUDGET:
        body.merge("thinking", {"type": "enabled", "budget_tokens": budget.value})
        draft.ledger.decisions["thinking_budget"] = budget
    elif budget:
        takes = f"no budget below {_LEAST_BUDGET}" if engine.has_budget and engine.budgets_everywhere else "no budget"
        draft.ignore_budget(budget, f"{engine.name} takes {takes} on {draft.route}")
    thinking = body.get("thinking")
    tokens = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
    ruled = budget or "max_tokens" in policy.limit or "max_tokens" in policy.force
    if ruled and engine.budgets_everywhere and tokens is not None and tokens >= length:
        body.remove("thinking")  # `max_tokens` is the tighter cap, and the template's arguments keep thinking on


def _write_messages_thinking(draft: Draft, thinking: Thinking, mode: str) -> None:
    body, profile = draft.body, draft.profile
    body.remove_members("output_config", "effort")
    if (effort := effort_to_send(profile, mode, thinking.effort)) not in (None, "none"):
        body.merge("output_config", {"effort": effort})
    if profile["native_thinking"] is not None and not profile.switchable:
        if mode == "off" or (body.get("thinking") or {}).get("type") == "disabled":
            body.remove("thinking")  # a 400 on SGLang
        return
    obeyed = profile.engine.set_messages_thinking(body, mode, kwargs=profile["thinking_switch"] == "kwargs")
    if not obeyed and mode != profile["native_thinking"]:
        wanted = draft.ledger.decisions["thinking"]
        cause = f"on /v1/messages {profile.engine.name} switches thinking only if it runs with a reasoning parser"
        draft.ledger.decisions["thinking"] = Decision(profile["native_thinking"], cause, (f"{mode} ({wanted.why})",))
        draft.ledger.notes.append("thinking_ignored")
        if not wanted.by_request:
            draft.ledger.unmet.append(f"{wanted.why.rpartition(' at ')[2]}: thinking {mode}, but {cause}")


def plan_completions(draft: Draft) -> Plan:
    """The client wrote the prompt, so the deployment's thinking mode only selects `when` rules."""
    draft.settings(draft.thinking(Asked()), _COMPLETIONS)
    return draft.plan()


def plan_alias_only(draft: Draft) -> Plan:
    return draft.plan()
