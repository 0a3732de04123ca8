"""What a running sidecar makes of a learned format."""

import asyncio
import contextlib
import logging

import pytest
from click.testing import CliRunner

from sidecar.cli import main
from sidecar.server.watch import learning
from tests.formats.grammar import accepts
from tests.learn import templates as t
from tests.support.engine import Json
from tests.support.serving import command, eventually, sidecar_for
from tests.support.templates.engine import TemplateEngine
from tests.support.templates.model import ASK, TOOLS, Model
from tests.support.templates.renaming import Renaming
from tests.support.templates.round_trip import ask, learned, wrong_parts

QWEN = "Qwen/Qwen3-8B"
ANSWER, CALL, _ = t.model(t.PAIRS).turns()


class StallingEngine(TemplateEngine):
    """Answers the renderings of learning, and no others, with `instead` for as long as that is set."""

    instead = None

    def script_for(self, request):
        script = super().script_for(request)
        return self.instead if self.instead and b"find_route" in request.body else script


@contextlib.asynccontextmanager
async def serving(source=t.PAIRS, name="prod-model", rules=None, **info):
    engine = TemplateEngine(t.model(source), name, **info)
    async with engine, sidecar_for(engine.url, rules=rules) as client:
        yield engine, client


def saying(output, model="prod-model", **fields):
    return {"model": model, "messages": ASK, "tools": TOOLS, "say": output, **fields}


def rules_file(folder, text):
    (folder / "sidecar.rules").write_text(text)
    return folder / "sidecar.rules"


def last_chat(engine):
    return engine.requests[-1].json


@pytest.mark.parametrize("brackets", ["<>", "⟦⟧", ("@@|", "|@@")])
@pytest.mark.parametrize("name", ["prod-model", QWEN])
async def test_a_template_with_every_marker_renamed_round_trips(name, brackets):
    model = Model(t.HERMES, [t.END], renaming=Renaming(t.HERMES, brackets))
    assert not any("think" in output or "tool_call" in output for output, _ in model.turns())
    assert await wrong_parts(model, name) == []


async def test_an_unknown_model_is_read_from_its_first_request_and_nothing_is_generated_for_it():
    async with serving() as (engine, client):
        assert engine.requests == []
        assert await ask(client, saying(CALL[0], tool_choice="required")) == CALL[1]
        assert accepts(last_chat(engine)["response_format"]["format"], CALL[0])
        assert await ask(client, saying("Hi.", thinking=False)) == ("", "Hi.", [])
        assert engine.prompt_of(last_chat(engine)).endswith("<muse></muse>")


async def test_the_template_overrules_a_name_and_says_so(caplog):
    async with serving(name=QWEN) as (_, client):
        assert "the template overrules tool_parser hermes" in await learned(client)
        assert await ask(client, saying(CALL[0], QWEN)) == CALL[1]
    [record] = [record for record in caplog.records if "overrules" in record.getMessage()]
    assert record.levelno == logging.WARNING


async def test_a_name_stands_where_the_template_agrees_or_cannot_be_read():
    unreadable = t.template(t.THINKING + t.each_call("{{ f.name }}!"), t.THINKS_UNLESS_OFF)
    _, (output, parts), _ = t.model(t.HERMES).turns()
    for source in (t.HERMES, unreadable):
        async with serving(source, QWEN) as (_, client):
            assert "overrules" not in await learned(client)
            assert await ask(client, saying(output, QWEN)) == parts


async def test_an_operators_rule_beats_the_template(tmp_path):
    async with serving(rules=rules_file(tmp_path, "tool_parser hermes")) as (_, client):
        await learned(client)
        reply = await ask(client, saying(CALL[0]))
    assert (reply.reasoning, reply.calls) == (CALL[1].reasoning, [])


async def test_learn_format_off_asks_nothing_until_the_rule_is_gone(tmp_path):
    rules = rules_file(tmp_path, "learn_format off")
    async with serving(rules=rules) as (engine, client):
        assert (await learned(client)).startswith("nothing: learn_format off")
        assert (await ask(client, saying(ANSWER[0]))).content == ANSWER[0]
        assert not any(b"find_route" in request.body for request in engine.seen)
        rules.write_text("learn_format on")

        async def is_split():
            return await ask(client, saying(ANSWER[0])) == ANSWER[1]

        await eventually(is_split)


@pytest.mark.parametrize(
    ("source", "tool_parser"), [(t.PAIRS, "hermes"), (t.PAIRS, "its_own"), (t.HERMES, "its_own")], ids=range(3)
)
async def test_an_engines_own_parsers_are_left_to_work(source, tool_parser):
    async with serving(source, reasoning_parser="its_own", tool_call_parser=tool_parser) as (engine, client):
        assert "tool_parser stays the engine's" in await learned(client)
        body = saying("Hi.", tool_choice="required", chat_template_kwargs={"enable_thinking": False})
        await client.ask(body)
        sent = last_chat(engine)
    assert sent["chat_template_kwargs"]["enable_thinking"] is False
    assert sent | {"chat_template_kwargs": None} == body | {"chat_template_kwargs": None}


async def test_a_refused_tag_is_never_sent():
    call = "<fn>{{ {'name': f.name, 'arguments': f.arguments, 'type': 'call'} | tojson }}</fn>"
    async with serving(t.template(t.TEXT + t.each_call(call))) as (engine, client):
        array = '[{"name": "get_time", "parameters": {"city": "Oslo"}}]'
        assert (await ask(client, saying(array, tool_choice="required"))).calls == [("get_time", {"city": "Oslo"})]
        assert "response_format" not in last_chat(engine)


async def test_a_call_that_the_engine_forces_is_not_taken_for_reasoning():
    async with serving(t.WITHOUT_CALLS) as (_, client):
        array = '[{"name": "get_time", "parameters": {"city": "Oslo"}}]'
        assert await ask(client, saying(array, tool_choice="required")) == ("", array, [])


async def test_an_adapter_has_its_base_models_format_and_is_never_asked():
    async with serving() as (engine, client):
        adapter = {"id": "llama-3-sql", "owned_by": "sglang", "root": "/adapters/a", "parent": "prod-model"}
        engine.routes["/v1/models"].value["data"].append(adapter)

        async def is_listed():
            return "llama-3-sql" in (await client.status())["engine"]["models"]

        await eventually(is_listed)
        assert await ask(client, saying(CALL[0], "llama-3-sql")) == CALL[1]
        assert {each.json["model"] for each in engine.seen if each.path.endswith("/tokenize")} == {"prod-model"}


@pytest.mark.parametrize("name", [QWEN, "prod-model"])
async def test_a_known_model_never_waits_and_an_unknown_one_not_for_long(name, monkeypatch):
    monkeypatch.setattr(learning, "WAIT_SECONDS", 3600 if name == QWEN else 0.05)
    async with StallingEngine(t.model(t.HERMES), name) as engine:
        engine.instead = lambda request, wire: asyncio.Event().wait()
        async with sidecar_for(engine.url) as client:
            assert (await ask(client, saying("Hm.</think>Hi.", name))).content.endswith("Hi.")
            assert (await client.status())["learned"] == "nothing yet"


async def test_renderings_that_fail_for_a_while_are_asked_for_again():
    async with StallingEngine(t.model(t.PAIRS), "prod-model") as engine:

        async def fail_once(request, wire):
            engine.instead = None
            await Json({}, 503)(request, wire)

        engine.instead = fail_once
        async with sidecar_for(engine.url) as client:
            assert await ask(client, saying(CALL[0])) == CALL[1]


async def test_every_worker_learns(tmp_path):
    engine = TemplateEngine(t.model(t.PAIRS), "prod-model")
    async with engine, command(tmp_path, "--upstream", engine.url, "--workers", 2) as client:
        replies = await asyncio.gather(*(ask(client, saying(CALL[0])) for _ in range(12)))
    assert replies == [CALL[1]] * 12


async def test_a_template_with_its_own_words_for_thinking_mode_is_not_sent_ours():
    guard = "{{ raise_exception('Invalid thinking_mode') if thinking_mode not in (undefined, 'chat') else '' }}"
    async with serving(guard + t.HERMES, QWEN) as (engine, client):
        assert (await client.status())["engine"]["renders_prompts"]
        assert await ask(client, saying("Hi.", QWEN, chat_template_kwargs={"thinking_mode": "chat"})) == ("", "Hi.", [])
        [sent] = [request.json for request in engine.requests]
    assert sent["chat_template_kwargs"] == {"thinking": False, "enable_thinking": False}


async def run(*arguments):
    return await asyncio.to_thread(CliRunner().invoke, main, arguments)


async def test_the_printed_file_can_be_kept_and_named_in_a_rule(tmp_path):
    async with TemplateEngine(t.model(t.PAIRS), "prod-model") as engine:
        printed = await run("learn", "--upstream", engine.url)
        assert engine.requests == []
    (tmp_path / "mine.format.toml").write_bytes(printed.stdout_bytes)
    rules_file(tmp_path, "reasoning_parser mine\ntool_parser mine")
    async with serving(rules=tmp_path) as (_, client):
        assert await learned(client) == "nothing: the rules name both parsers"
        assert await ask(client, saying(CALL[0])) == CALL[1]


async def test_status_doctor_and_learn_say_why_nothing_was_learned():
    async with serving(t.template(t.TEXT)) as (engine, client):
        status = await learned(client)
        doctor, printed = await run("doctor", "--upstream", engine.url), await run("learn", "--upstream", engine.url)
    assert (printed.exit_code, printed.stdout) == (1, "")
    assert all("the template renders no calls" in text for text in (status, doctor.stdout, printed.stderr))


@pytest.mark.parametrize("prompt", ["<muse>{% if terse %}</muse>{% endif %}", "{% if not terse %}<muse>{% endif %}"])
async def test_an_answer_is_not_taken_for_reasoning_under_a_switch_that_only_the_template_knows(prompt):
    async with serving(t.template(t.MUSING + t.HERMES_CALLS, prompt)) as (engine, client):
        await learned(client)
        terse, wordy = ({"chat_template_kwargs": {"terse": value, "case": prompt}} for value in (True, False))
        assert await ask(client, saying("Hm.</muse>Hi.", **wordy)) == ("Hm.", "Hi.", [])
        for _ in range(2):
            assert await ask(client, saying("Hi.", **terse)) == ("", "Hi.", [])
        assert len([each for each in engine.seen if each.path == "/tokenize" and b"terse" in each.body]) == 2

        call = '<tool_call>\n{"name": "get_time", "arguments": {"city": "Oslo"}}\n</tool_call>'
        assert (await ask(client, saying(call, tool_choice="required", **terse))).calls
        assert accepts(last_chat(engine)["response_format"]["format"], call)
