"""`--preview-rules`."""

import asyncio
import json
import os
import re
import shutil
import signal

import pytest

from sidecar.errors import ConfigError
from sidecar.server.report import preview as previewing
from sidecar.server.watch.rules import PreviewRules
from tests.support.serving import CHAT, ROOT, chat, command, eventually, sidecar_for

KEY = {"authorization": "Bearer sk-1"}


@pytest.fixture
def draft(tmp_path):
    return tmp_path / "next.rules"


@pytest.fixture
def comparing(engine, rules, draft):
    def start(live, previewed, **settings):
        if previewed is not None:
            draft.write_text(previewed)
        return sidecar_for(engine.url, rules=rules(live), preview_rules=draft, **settings)

    return start


async def preview_when(client, headers=None, **wanted):
    async def reached():
        preview = (await (await client.get("/_sidecar/status", headers=headers)).json())["preview"]
        return all(preview[name] == value for name, value in wanted.items()) and preview

    return await eventually(reached)


def rows(preview, setting):
    return [(row["old"], row["new"], row["count"]) for row in preview["settings"][setting]]


async def test_the_manuals_walk_through(engine, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "changing-rules.md").read_text()
    edit, apply, undo = re.findall(r"```sh\n(cp .*?)```", page, re.DOTALL)
    shown = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.chdir(tmp_path)
    live, draft = (tmp_path.joinpath(name).relative_to(tmp_path) for name in ("site.rules", "next.rules"))
    live.write_text("default temperature 0.6\n")

    async def run(commands):
        assert await (await asyncio.create_subprocess_shell(commands)).wait() == 0

    async def live_hash_is(digest):
        return (await client.status())["rules"]["hash"] == digest

    async def length_sent(**fields):
        await client.ask(chat(**fields))
        return engine.requests[-1].json.get("max_tokens")

    async with sidecar_for(engine.url, rules=live, preview_rules=draft) as client:
        old_hash = (await client.status())["rules"]["hash"]
        await run(edit)
        await preview_when(client, hash=shown["hash"])
        for length in (32000, 32000, None, 100, 200):
            assert await length_sent(max_tokens=length) == length
        assert await preview_when(client, requests=5) == shown
        assert len(engine.requests) == 5

        await run(apply)
        await eventually(lambda: live_hash_is(shown["hash"]))
        assert await length_sent(max_tokens=32000) == 2048
        await preview_when(client, requests=1, changed=0, settings={})

        await run(undo)
        await eventually(lambda: live_hash_is(old_hash))
        assert await length_sent(max_tokens=32000) == 32000
        await preview_when(client, requests=1, changed=1)


async def test_every_api_is_compared_and_callers_are_those_of_the_preview(comparing):
    previewed = 'caller "a" = header "x-team" "a"\nwhen caller "a" { force thinking off }\n'
    asked = {CHAT: chat(), "/v1/messages": chat(max_tokens=9), "/v1/responses": {"input": "Hi", "stream": True}}
    async with comparing("force thinking on", previewed + "default thinking on") as client:
        for path, request in asked.items():
            await client.ask(request, path, headers={"x-team": "a"})
            await client.ask(request, path)
        await client.get("/v1/models")
        preview = await preview_when(client, requests=6)
    assert preview["changed"] == 3
    assert rows(preview, "thinking") == [("on", "off", 3)]


async def test_no_text_is_shown_of_a_request_or_a_rule(comparing):
    live = 'default system_prompt "secret old"\nalias "secret-name" = "moonshotai/Kimi-K2.6"'
    previewed = """force system_prompt "secret new"  force stop ["secret stop"]  force field.user "secret user"
        force chat_template_kwargs.persona "secret persona"  limit field.account 5  drop field.note
        caller "secret-team" = user "secret*"  force effort low"""
    request = chat("secret prompt", model="secret-name", user="secret id", stop="secret end", account=987654321)
    async with comparing(live, previewed) as client:
        await client.ask({**request, "note": "secret note", "chat_template_kwargs": {"secret_key": 1}})
        preview = await preview_when(client, requests=1)
    assert not re.search("secret|987654321", json.dumps(preview))
    assert rows(preview, "system_prompt") == [("(not shown)", "(not shown)", 1)]
    assert rows(preview, "field.account") == [("(as sent)", 5, 1)]
    assert rows(preview, "field.note") == [("(as sent)", None, 1)]


async def test_a_rule_that_would_leave_the_request_as_it_is_changes_nothing(comparing):
    previewed = "default temperature 0.5 force top_p 0.9 limit max_tokens 99 force field.priority 1 drop field.x"
    async with comparing("# none", previewed + " mend_calls on") as client:
        await client.ask(chat(temperature=0.2, top_p=0.9, max_tokens=10, priority=1))
        preview = await preview_when(client, requests=1)
    assert preview["settings"] == {}


async def test_refusals_options_and_removed_rules_show(comparing, tmp_path):
    previewed = 'on_unknown_model refuse hide "/version" expose "/flush_cache"'
    async with comparing("default top_p 0.5", previewed) as client:
        assert (await client.ask(chat(model="unknown"))).status == 200
        await client.ask(chat())
        await client.get("/version")
        await client.get("/flush_cache")
        preview = await preview_when(client, requests=4, changed=4)
    assert rows(preview, "refused") == [(None, 404, 2), (404, None, 1)]
    assert rows(preview, "on_unknown_model") == [("serve", "refuse", 1)]
    assert preview["settings"]["top_p"] == [{"old": 0.5, "new": None, "line": f"{tmp_path}/site.rules:1", "count": 1}]


async def test_clients_cannot_make_the_table_grow(comparing):
    async with comparing("# none", "force seed 1") as client:
        for seed in range(100, 130):
            await client.ask(chat(seed=seed))
        preview = await preview_when(client, requests=30)
    assert len(rows(preview, "seed")) == previewing.MOST_ROWS + 1
    assert rows(preview, "seed")[0] == ("(others)", "(others)", 30 - previewing.MOST_ROWS)


async def test_a_file_that_is_still_to_be_written_is_no_error(tmp_path, caplog):
    caplog.set_level("INFO")
    watching = asyncio.create_task(PreviewRules(tmp_path / "next.rules").watch())
    await eventually(lambda: "next.rules" in caplog.text)
    watching.cancel()
    assert [record.levelname for record in caplog.records] == ["INFO"]


async def test_a_broken_file_stops_neither_the_start_nor_the_last_good_preview(comparing, draft, caplog):
    async with comparing("# none", 'force system_prompt "secret" }') as client:
        assert (await client.ask(chat())).status == 200
        await preview_when(client, hash=None, requests=0, last_reload_error=f"{draft}:1:30")
        assert "preview rules not reloaded, keeping none" in caplog.text

        draft.write_text("force top_p 0.5")
        good = (await preview_when(client, last_reload_error=None))["hash"]
        draft.write_text("force top_p }")
        await preview_when(client, last_reload_error=f"{draft}:1:13")
        await client.ask(chat())
        await preview_when(client, hash=good, changed=1)
        assert await client.metric("sidecar_rules_last_reload_successful") == 1


async def test_a_fault_in_the_preview_reaches_no_client_and_is_logged_once(comparing, monkeypatch, caplog):
    monkeypatch.setattr(previewing, "plan_as_served", lambda request: 1 / 0)
    async with comparing("# none", "force top_p 0.5") as client:
        assert [(await client.ask(chat())).status for _ in range(3)] == [200] * 3
        await preview_when(client, requests=0)
    assert caplog.text.count("previewing a request failed") == 1


async def test_a_stranger_is_not_counted_and_sees_no_counts(engine, comparing):
    engine.api_key = "sk-1"
    async with comparing("# none", "force top_p 0.5", api_key="sk-1") as client:
        assert (await client.ask(chat())).status == 401
        await client.ask(chat(), headers=KEY)
        await preview_when(client, KEY, requests=1, changed=1)
        await preview_when(client, requests=None, changed=None, settings=None)


async def test_a_preview_that_would_be_live_is_refused(engine, draft):
    draft.write_text("force top_p 0.5")
    with pytest.raises(ConfigError, match="would be live"):
        async with sidecar_for(engine.url, rules=draft.parent, preview_rules=draft):
            pass


async def test_workers_add_up_and_a_new_worker_previews_the_last_good_rules(engine, draft, tmp_path):
    async def all_report(count):
        previews = [status["preview"] for status in await asyncio.gather(*(client.status() for _ in range(16)))]
        return all(each["requests"] == count and rows(each, "top_p") == [(None, 0.5, count)] for each in previews)

    async def send(count):
        await asyncio.gather(*(client.ask(chat()) for _ in range(count)))

    draft.write_text("force top_p 0.25")
    async with command(tmp_path, "--upstream", engine.url, "--workers", 2, "--preview-rules", draft) as client:
        await send(10)
        draft.write_text("force top_p 0.5")
        await eventually(lambda: client.log().count("preview rules reloaded") == 2)
        await send(30)
        await eventually(lambda: all_report(30))

        (folder,) = tmp_path.glob("sidecar-*")
        shutil.rmtree(folder, ignore_errors=True)
        await eventually(lambda: len(list(folder.glob("*.preview"))) == 2)
        draft.write_text("force top_p }")
        await eventually(lambda: client.log().count("not reloaded") == 2)
        os.kill((await client.status())["pid"], signal.SIGKILL)
        await eventually(lambda: client.log().count("not reloaded") == 3)
        await send(30)
        await eventually(lambda: all_report(60))
