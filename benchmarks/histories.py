"""Do agents' histories reach the model whole, on every public template, and does the prefix cache hold?

    python -m benchmarks.histories [--only REGEX] [--folder FOLDER]

Each history goes through a sidecar with no rules to an engine that renders it with the template. Exits 1 if fewer than
99% arrive with all their text.
"""

import asyncio
import copy
import itertools
import json
import logging
import re
import statistics
import sys
from collections import Counter
from pathlib import Path

import click

from benchmarks.templates.sources import fetch, rows
from sidecar.formats import shared_start
from tests.support.serving import sidecar_for
from tests.support.templates.engine import TemplateEngine
from tests.support.templates.model import TOOLS, Model
from tests.support.templates.round_trip import learned

FLOOR = 0.99
TURNS = 20
WORD = re.compile(r"Zq\d+x")
_NUMBERS = itertools.count()
_ROLES = {"S": "system", "D": "developer", "U": "user", "A": "assistant"}


def word():
    return f"Zq{next(_NUMBERS)}x"


def city():
    return {"city": word()}


def call(letter, arguments):
    return {"id": letter * 9, "type": "function", "function": {"name": "get_time", "arguments": arguments}}


def history(spelled, arguments=None):
    """S, D, U and A are the roles. `[ab]` is a turn with two calls, and `a` is the result of the call a."""
    messages = []
    for step in re.findall(r"\[\w+\]|\w", spelled):
        if step in _ROLES:
            messages.append({"role": _ROLES[step], "content": word()})
        elif step.startswith("["):
            calls = [call(each, json.dumps(city()) if arguments is None else arguments) for each in step[1:-1]]
            messages.append({"role": "assistant", "content": "", "tool_calls": calls})
        else:
            messages.append({"role": "tool", "tool_call_id": step * 9, "content": word()})
    return messages


def cases():
    """By name, the members of a chat."""
    shapes = [
        "U[a]a",
        "DU",
        "DDUU[a]a",
        "SDUU[a]aADU",
        "SSU",
        "SUS[a]a",
        "SUASU",
        "UASU",
        "SUS",
        "SU[a]aS",
        "SUU",
        "UAAU",
    ]
    shapes += ["SU[a]aU", "S", "S[a]a", "SAU", "SUx", "SxU", "UAxU", "U[a]xa", "U[ab]ba"]
    histories = {shape: history(shape) for shape in shapes}
    arguments = {"cut": json.dumps(city())[:-2], "empty": "", "twice": json.dumps(json.dumps(city())), "object": city()}
    histories |= {f"arguments {name}": history("U[a]a", given) for name, given in arguments.items()}
    old_call = {"role": "assistant", "function_call": {"name": "get_time", "arguments": json.dumps(city())}}
    histories["function_call"] = [*history("U"), old_call, {"role": "function", "name": "get_time", "content": word()}]
    found = {name: {"messages": messages} for name, messages in histories.items()}
    return found | {effort: {"messages": history("U"), "reasoning_effort": effort} for effort in ("minimal", "high")}


def tool_cases():
    """By name, a function that a template may refuse or show in part, and the same in its most ordinary form."""
    inner = {"type": "object", "description": "", "properties": {word(): {"type": "string", "description": ""}}}
    named = {"name": word(), "description": "A tool."}

    def taking(properties, **beside):
        return {**named, "parameters": {"type": "object", "properties": properties, **beside}}

    referring = taking({"to": {"$ref": "#/$defs/Inner", "description": ""}}, **{"$defs": {"Inner": inner}})
    undescribed = {"name": named["name"], "parameters": taking({})["parameters"]}
    return {
        "$ref": (referring, taking({"to": inner})),
        "no description": (undescribed, taking({})),
        "no parameters": (named, taking({})),
    }


def offering(function):
    return {"messages": history("U"), "tools": [{"type": "function", "function": function}]}


def cases_for(engine):
    """A tool is a case only for a template that shows all of it in its ordinary form."""
    found = cases()
    for name, (function, ordinary) in tool_cases().items():
        chat = offering(ordinary)
        if is_whole(prompt_of(engine, chat), chat):
            found[name] = offering(function)
    return found


def prompt_of(engine, chat):
    """Empty if it is refused."""
    try:
        return engine.prompt_of(copy.deepcopy(chat))
    except Exception:  # a template may raise anything
        return ""


def is_whole(prompt, chat):
    return all(each in prompt for each in WORD.findall(json.dumps([chat["messages"], chat["tools"]])))


def last_prompt(engine):
    """Of the last first generation. The stand-in never closes its reasoning, so a second one may have continued it."""
    chats = (request.json for request in reversed(engine.requests))
    return prompt_of(engine, next(chat for chat in chats if not chat.get("continue_final_message")))


async def cached_share(engine, client, name):
    """Of the characters in the prompts of a loop like Claude Code's, those that begin as the prompt before did."""
    tools = [{"name": "get_time", "description": "A tool.", "input_schema": TOOLS[1]["function"]["parameters"]}]
    body = {"model": name, "max_tokens": 9, "system": "Rule. " * 1500, "tools": tools, "messages": history("U")}
    before, cached, total = "", 0, 0
    for turn in range(TURNS):
        if turn % 4 == 0:
            body["messages"].append({"role": "system", "content": f"Reminder {turn}. " * 20})
        await client.ask(body, "/v1/messages")
        prompt = last_prompt(engine)
        if not is_whole(prompt, body):
            return 0.0
        cached += len(shared_start([before, prompt]))
        total, before = total + len(prompt), prompt
        use = {"type": "tool_use", "id": f"call{turn:05}", "name": "get_time", "input": city()}
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": word() + " Output." * 100}
        said = [{"type": "thinking", "thinking": "Hm. " * 20, "signature": "x"}, use]
        body["messages"] += [{"role": "assistant", "content": said}, {"role": "user", "content": [result]}]
    return cached / total


async def judge(engine, name, counts):
    """Returns the histories that did not arrive whole, and the cached share."""
    failed = []
    async with engine, sidecar_for(engine.url) as client:
        await learned(client)
        for case, members in cases_for(engine).items():
            chat = {"model": name, "tools": TOOLS, **members}
            response = await client.ask(chat)
            arrives = response.status == 200 and is_whole(last_prompt(engine), chat)
            counts.update(all=1, bare=is_whole(prompt_of(engine, chat), chat), fitted=arrives)
            if not arrives:
                failed.append(case)
        return failed, await cached_share(engine, client, name)


async def judge_all(folder, only):
    counts, shares = Counter(), []
    for row in (row for row in rows() if re.search(only, row["file"])):
        engine = TemplateEngine(Model((folder / row["file"]).read_text(encoding="utf-8")), row["model"])
        ordinary = {"messages": [{**turn, "reasoning_content": ""} for turn in history("UAU")], "tools": TOOLS}
        if not is_whole(prompt_of(engine, ordinary), ordinary):
            print(row["file"], "not judged: it does not render a plain chat", sep="\t")
            continue
        failed, share = await judge(engine, row["model"], counts)
        shares.append(share)
        print(row["file"], ", ".join(failed) or "pass", f"{share:.1%} cached", sep="\t", flush=True)
    return counts, shares


@click.command()
@click.option("--only", default="", metavar="REGEX", help="Only the templates whose file names match.")
@click.option("--folder", type=click.Path(path_type=Path), default=Path.home() / ".cache" / "sidecar-templates")
def main(only, folder):
    logging.getLogger("sidecar").setLevel(logging.ERROR)
    fetch(folder)
    counts, shares = asyncio.run(judge_all(folder, only))
    print(f"{len(shares)} templates, {counts['all']} histories: {counts['bare']} whole bare, {counts['fitted']} fitted")
    print(f"cached over {TURNS} turns: median {statistics.median(shares):.1%}, least {min(shares):.1%}")
    sys.exit(counts["fitted"] < FLOOR * counts["all"])


if __name__ == "__main__":
    main()
