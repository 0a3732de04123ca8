"""Prints what a captured file says happened."""

import click

from sidecar.captured import Captured
from sidecar.commands.doctor.replaying import captured_replies
from sidecar.commands.doctor.replies import Output
from sidecar.rules import RuleSet
from sidecar.terminal import printable

_FROM_THE_LOG = ("id", "caller", "model", "outcome", "cause", "finish", "completion_tokens", "reasoning_tokens")
_DECISIONS = ("thinking", "max_tokens", "thinking_budget")
_SHOWN_AT_EACH_END = 300


def print_capture(captured: Captured, rules: RuleSet) -> None:
    _heading(f"Captured at {captured.time}")
    facts = {name: captured.log[name] for name in _FROM_THE_LOG if name in captured.log}
    facts |= {name: captured.decisions[name] for name in _DECISIONS if name in captured.decisions}
    _rows(facts)
    for reply in captured_replies(captured):
        _heading("The engine's reply then")
        _rows(_parts(reply))
    _heading("Replayed now, which samples anew")
    if captured.log.get("rules") != rules.digest:
        _rows({"note": "the server had other rules; give --rules the same ones to repeat its decisions"})


def _parts(reply: Output) -> dict[str, object]:
    calls = "; ".join(f"{call.name} {call.arguments}" for call in reply.calls)
    parts = {"reasoning": reply.reasoning, "content": reply.content, "calls": calls, "error": reply.error}
    return {name: text for name, text in parts.items() if text} or {"content": "(empty)"}


def _heading(text: str) -> None:
    click.secho(f"\n{printable(text)}", bold=True)


def _rows(rows: dict[str, object]) -> None:
    for name, value in rows.items():
        text = str(value)
        if len(text) > 2 * _SHOWN_AT_EACH_END:
            text = f"{text[:_SHOWN_AT_EACH_END]} ... {text[-_SHOWN_AT_EACH_END:]}"
        click.echo(f"  {name:<19}{printable(text)}")
