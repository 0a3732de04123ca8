"""`sidecar explain`: what the sidecar would decide about one request, and why."""

import asyncio
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from sidecar import jsonio
from sidecar.captured import read_request_or_capture
from sidecar.cli import options
from sidecar.cli.options import PATH, THINKING, api_key, engine_url
from sidecar.engines import KINDS, Engine, assumed_engine
from sidecar.errors import RequestError, SidecarError
from sidecar.loader import load
from sidecar.loader.planning import plan_as_served
from sidecar.loader.rule_tests import shown
from sidecar.planner import CHAT, PLANNED_ROUTES, Plan, Request
from sidecar.rules import RuleSet
from sidecar.rules.source import did_you_mean, quoted
from sidecar.terminal import printable

_PARSERS = ("reasoning", "tools")
_WIDEST_VALUE = 24


def _parsers(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> set[str]:
    parsers = {word.strip().lower() for words in given for word in words.split(",") if word.strip()}
    if not parsers <= set(_PARSERS):
        raise click.BadParameter("expected reasoning, tools, or both with a comma between")
    return parsers


def _headers(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for line in given:
        name, colon, value = line.partition(":")
        if not colon:
            raise click.BadParameter("expected a name, a colon and a value, as in 'x-team: search'")
        headers.setdefault(name.strip().lower(), value.strip())
    return headers


@click.command()
@click.argument("request", metavar="REQUEST.json", type=PATH)
@options.rules
@click.option(
    "--upstream", metavar="URL", callback=engine_url, help="Probe this engine. The request itself is not sent."
)
@click.option("--engine", type=click.Choice(KINDS, case_sensitive=False), help="Assume this engine.")
@click.option(
    "--engine-has", multiple=True, callback=_parsers, metavar="reasoning,tools", help="...with these parsers."
)
@options.default_thinking
@click.option("--route", type=click.Choice(sorted(PLANNED_ROUTES)), default=CHAT, show_default=True)
@click.option(
    "--header", "-H", multiple=True, callback=_headers, metavar="'NAME: VALUE'", help="A header of the request."
)
@click.option("--caller", metavar="NAME", help="Take the request to be this caller's.")
@options.as_json
def explain(
    request: Path,
    rules: Path | None,
    upstream: str | None,
    engine: str | None,
    engine_has: set[str],
    default_thinking_mode: str | None,
    route: str,
    header: dict[str, str],
    caller: str | None,
    as_json: bool,
) -> None:
    """Show each decision about a request, its reason, and the body that the engine would get.

    REQUEST.json may also be a file that `serve --capture` wrote.
    """
    if not upstream and not engine:
        raise click.UsageError(f"give --upstream URL to probe an engine, or --engine {'|'.join(KINDS)} to assume one")
    if upstream and (engine or engine_has):
        raise click.UsageError("--upstream probes an engine and --engine assumes one; give only one of them")
    body, captured = read_request_or_capture(request)
    rule_set, flag = load(rules), THINKING[default_thinking_mode]
    caller = _declared(caller, rule_set) if caller else rule_set.callers.by_headers(header)
    if captured:
        route, flag = captured.route, flag or captured.default_thinking
        caller = caller or captured.caller_among(rule_set)
    facts = assumed_engine(engine, engine_has) if engine else _probe(upstream or "")
    try:
        plan = plan_as_served(Request(route, body, rule_set, facts, flag, caller))
    except RequestError as error:
        raise SidecarError(printable(f"{request}: the sidecar would answer {error.status}: {error}")) from None
    if as_json:
        click.echo(json.dumps(_report(plan, facts, route, rule_set.digest), indent=2))
    else:
        click.echo("\n".join(_lines(plan, facts, route)))


def _declared(name: str, rules: RuleSet) -> str:
    if caller := rules.callers.by_name.get(name.casefold()):
        return caller.name
    advice = did_you_mean(name, rules.callers.by_name) or "; give --rules the file that declares it"
    raise SidecarError(printable(f"the rules have no caller {quoted(name)}{advice}"))


def _probe(url: str) -> Engine:
    from sidecar.engines.probe import probe_url  # brings in aiohttp, which --engine does without

    return asyncio.run(probe_url(url, api_key=api_key()))


def _report(plan: Plan, engine: Engine, route: str, digest: str) -> dict[str, Any]:
    return {
        "engine": engine.facts(),
        "rules": digest,
        "route": route,
        "engine_route": plan.route,
        "decisions": {
            name: {"value": json.loads(jsonio.dumps(each.value)), "why": each.why, "overruled": each.overruled}
            for name, each in plan.decisions.items()
        },
        "unmet": list(plan.unmet),
        "notes": list(plan.notes),
        "prelude": plan.prerender.path if plan.prerender else None,
        "body": json.loads(plan.body),
    }


def _lines(plan: Plan, engine: Engine, route: str) -> Iterator[str]:
    yield f"Engine: {printable(engine.describe())}\n"
    yield from _table(plan)
    if plan.unmet:
        yield "\nRules that this engine cannot honour:"
        yield from (f"  {printable(line)}" for line in plan.unmet)
    if plan.notes:
        yield f"\nNotes for the log: {', '.join(plan.notes)}"
    if plan.route != route:
        yield f"\nThe sidecar translates {route} to a chat, and the reply back."
    if plan.prerender:
        yield f"\nThe sidecar first asks the engine's {plan.prerender.path}, and adapts this body to the answer."
    yield f"\nBody for POST {plan.route}:"
    for line in json.dumps(json.loads(plan.body), indent=2, ensure_ascii=False).split("\n"):
        # Unprintable characters stand only inside strings, where JSON's own escapes mean the same.
        yield line if line.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in line)


def _table(plan: Plan) -> Iterator[str]:
    rows = [(printable(name), printable(shown(each.value)), each) for name, each in plan.decisions.items()]
    names = max((len(name) for name, _, _ in rows), default=0)
    values = max((len(value) for _, value, _ in rows if len(value) <= _WIDEST_VALUE), default=0)
    for name, value, decision in rows:
        yield f"{name:<{names}}  {value:<{values}}  {printable(decision.why)}"
        for loser in decision.overruled:
            yield f"{'':<{names}}  {'':<{values}}    overruled: {printable(loser)}"
