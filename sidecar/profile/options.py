"""Settles the options and the gate from the rules and the probe, and reports what cannot take effect."""

from sidecar.engines import Engine
from sidecar.formats import Syntax
from sidecar.profile.decisions import Decision, Ledger, ruled, strongest
from sidecar.rules import Options, Ruled, Scope
from sidecar.rules.options import DEFAULT_OPTIONS


def decide_options(scope: Scope, ledger: Ledger, *, tag_fits_template: bool) -> Options:
    decided = {
        name: ruled(scope.options[name]) if name in scope.options else Decision(default, "the default")
        for name, default in DEFAULT_OPTIONS.items()
    }
    if not tag_fits_template and rule_for_tags(scope) is None and decided["structural_tag"].value != "off":
        decided["structural_tag"] = Decision("off", "the learned format's tag refuses what the template writes")
    ledger.decisions |= decided
    return Options(**{name: decision.value for name, decision in decided.items()})


def rule_for_tags(scope: Scope) -> Ruled | None:
    """The operator's rule that insists on structural tags, also where nothing shows that they will work."""
    rule = scope.options.get("structural_tag")
    if rule is None or rule.builtin or rule.value in ("auto", "off"):
        return None
    return rule


def report_unmet_options(scope: Scope, syntax: Syntax, engine: Engine, ledger: Ledger) -> None:
    stated = {setting: rule for setting, rule in scope.options.items() if not rule.builtin}
    abilities = (
        ("reasoning_parser", "reasoning", engine.parses_reasoning, engine.release.gives_raw_text),
        ("tool_parser", "tool", engine.parses_tools, engine.release.takes_token_ids),
    )
    for setting, role, has_parser, gives_raw_text in abilities:
        rule = stated.get(setting)
        if rule is None:
            continue
        if rule.value.name == "engine" and has_parser is False:
            cause = f"{engine.name} runs with no {role} parser: name a format instead, or start the engine with one"
            ledger.report(rule.origin, f"{setting} engine", cause)
        elif rule.value.in_sidecar and has_parser and not gives_raw_text:
            cause = f"{engine.name} cannot give the raw text while it runs with a {role} parser"
            ledger.report(rule.origin, f"{setting} {rule.value}", f"{cause}: remove `in sidecar`, or that parser")

    rule = rule_for_tags(scope)
    if rule is None:
        return
    if not engine.takes_tags:
        cause = f"{engine.name} takes no such tags: write `structural_tag off`, or use a newer release with xgrammar"
        ledger.report(rule.origin, f"structural_tag {rule.value}", cause)
    elif syntax.calls is None:
        ledger.unmet.append(f"{rule.origin}: structural_tag {rule.value} needs a format: name one with `tool_parser`")


def decide_gate(scope: Scope, engine: Engine, ledger: Ledger) -> Decision:
    """Whether to count on a gate."""
    rule = scope.options.get("reasoning_grammar")
    if rule is None or rule.value == "auto":
        return _probed_gate(engine)
    wants_gate = rule.value == "engine"
    can_lift = engine.gate and engine.release.lifts_gate
    if engine.gate in (None, wants_gate) or can_lift:
        return Decision(wants_gate, f"reasoning_grammar {rule.value} at {rule.origin}")
    if wants_gate:
        cause = f"{engine.name} has no gate"
    else:
        cause = f"{engine.name} gates grammars, and its gate cannot be lifted"
    ledger.report(rule.origin, f"reasoning_grammar {rule.value}", f"{cause}: write `reasoning_grammar auto`")
    ledger.decisions["reasoning_grammar"] = strongest(Decision("auto", cause), ruled(rule))
    return _probed_gate(engine)


def _probed_gate(engine: Engine) -> Decision:
    if engine.gate is None:
        return Decision(True, "the probe could not tell, and assuming a gate never doubles the section")
    if engine.gate:
        return Decision(True, f"{engine.name} gates grammars")
    return Decision(False, f"{engine.name} does not gate grammars")
