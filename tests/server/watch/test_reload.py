import asyncio
import json
import os
from contextlib import asynccontextmanager, suppress

import aiohttp
import pytest

from sidecar import loader
from sidecar.errors import ConfigError
from sidecar.server import Settings, running
from sidecar.server.watch.rules import LiveRules, Pace
from tests.support.engine import Say, ScriptedEngine

QUICK = Pace(poll=0.005, settle=0.02, settle_loss=0.04)
NEVER_SETTLES = Pace(poll=0.005, settle=60, settle_loss=60)
ACME_FORMAT = """
version = 1
sample = "<plan>Hm.</plan>Hello."

[reasoning]
opener = "<plan>"
closer = "</plan>"
"""


class Watched:
    def __init__(self, live):
        self.live = live
        self.attempts = asyncio.Queue()
        live.on_reload.append(self.attempts.put_nowait)

    async def attempt(self):
        """Whether the next attempt to reload succeeded."""
        return await asyncio.wait_for(self.attempts.get(), 10)

    async def no_attempt(self):
        await asyncio.sleep(0.15)
        return self.attempts.empty()

    @property
    def defaults(self):
        return {name: ruled.value for name, ruled in self.live.current.scope("m").policy().default.items()}


@asynccontextmanager
async def watching(path, pace=QUICK):
    watched = Watched(LiveRules(path, pace))
    task = asyncio.create_task(watched.live.watch())
    try:
        yield watched
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def save(path, text):
    """As an editor that renames a new file over the old."""
    draft = path.with_name(".draft")
    draft.write_text(text)
    draft.replace(path)


@pytest.fixture
def path(tmp_path):
    save(tmp_path / "my.rules", "default n 1\ndefault seed 1\n")
    return tmp_path / "my.rules"


def test_broken_rules_at_the_start_are_an_error(path):
    path.write_text("default n x")

    with pytest.raises(ConfigError, match=r"my\.rules:1:11"):
        LiveRules(path)


async def test_a_save_applies_even_with_the_same_size_and_time(path):
    async with watching(path, Pace()) as watched:
        before, stat = watched.live.loaded_at, path.stat()
        path.write_text("default n 2\ndefault seed 2\n")
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))

        assert await watched.attempt()
        assert watched.defaults == {"n": 2, "seed": 2}
        assert watched.live.loaded_at > before


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda path: save(path, "default n 2\ndefault se"), "my.rules:2:11: error"),
        (lambda path: save(path, 'test "t" { send {} expect n 2 }'), 'test "t" failed'),
        (lambda path: save(path, ""), "the file is empty"),
        (lambda path: save(path, "\ufeff\r\n"), "the file is empty"),
        (lambda path: path.unlink(), "No such file"),
    ],
)
async def test_the_old_rules_stay_until_the_file_is_good_again(path, damage, says, caplog):
    async with watching(path) as watched:
        old = watched.live.current
        damage(path)

        assert not await watched.attempt()
        assert watched.live.current is old
        assert says in watched.live.error
        assert await watched.no_attempt()
        assert caplog.text.count(says) == 1

        save(path, "default n 3")

        assert await watched.attempt()
        assert (watched.defaults, watched.live.error) == ({"n": 3}, None)


async def test_undoing_a_broken_edit_clears_the_error(path):
    good = path.read_text()
    async with watching(path) as watched:
        save(path, "oops")
        assert not await watched.attempt()
        save(path, good)

        assert await watched.attempt()
        assert watched.live.error is None


async def test_a_file_with_only_a_comment_drops_its_rules(path):
    async with watching(path) as watched:
        save(path, "# none")

        assert await watched.attempt()
        assert watched.defaults == {}


async def test_a_file_that_is_still_growing_is_not_loaded(path):
    async with watching(path, Pace(poll=0.005, settle=0.5, settle_loss=0.5)) as watched:
        with path.open("w") as file:
            for number in range(40):
                print(f"default chat_template_kwargs.k{number} 1", file=file, flush=True)
                await asyncio.sleep(0.02)

        assert await watched.attempt()
        assert len(watched.defaults) == 40


async def test_a_file_cut_at_a_line_end_gets_longer_to_settle(path):
    async with watching(path, Pace(poll=0.005, settle=0.01, settle_loss=60)) as watched:
        save(path, "default n 1\n")
        assert await watched.no_attempt()
        save(path, "default n 1\ndefault seed 2\n")

        assert await watched.attempt()
        assert watched.defaults == {"n": 1, "seed": 2}


async def test_saves_without_a_pause_do_not_hold_each_other_back(path):
    async with watching(path, Pace(poll=0.005, settle=60, settle_loss=0.05)) as watched:
        for number in range(2, 1000):
            save(path, f"default n {number}\n")
            await asyncio.sleep(0.01)
            if not watched.attempts.empty():
                break

        assert watched.defaults["n"] > 1


async def test_a_request_to_reload_does_not_wait(path):
    async with watching(path, NEVER_SETTLES) as watched:
        save(path, "default n 2")
        watched.live.request_reload()

        assert await watched.attempt()
        assert watched.defaults == {"n": 2}


async def test_with_no_rule_file_a_request_to_reload_does_nothing():
    async with watching(None) as watched:
        watched.live.request_reload()

        assert await watched.no_attempt()


async def test_a_fault_in_the_loader_does_not_end_the_watch(path, monkeypatch):
    async with watching(path) as watched:
        with monkeypatch.context() as patch:
            patch.setattr(loader, "build", lambda snapshot: 1 / 0)
            save(path, "default n 2")
            assert not await watched.attempt()
        save(path, "default n 3")

        assert await watched.attempt()


async def test_files_come_and_go_in_a_folder(path):
    async with watching(path.parent) as watched:
        save(path.with_name("more.rules"), "default top_k 5")
        assert await watched.attempt()
        assert watched.defaults == {"n": 1, "seed": 1, "top_k": 5}

        path.unlink()
        assert await watched.attempt()
        assert watched.defaults == {"top_k": 5}


async def test_a_format_file_beside_the_rules_is_picked_up(path):
    async with watching(path) as watched:
        digest = watched.live.current.digest
        save(path.with_name("acme.format.toml"), ACME_FORMAT)

        assert await watched.attempt()
        assert "acme" in watched.live.current.catalog.formats
        assert watched.live.current.digest != digest


def publish(mount, version, text):
    """What the kubelet does to a mounted ConfigMap."""
    (mount / f"..{version}").mkdir()
    (mount / f"..{version}" / "my.rules").write_text(text)
    (mount / "..data_tmp").symlink_to(f"..{version}")
    (mount / "..data_tmp").replace(mount / "..data")
    if version == 1:
        (mount / "my.rules").symlink_to("..data/my.rules")
    else:
        (mount / f"..{version - 1}" / "my.rules").unlink()
        (mount / f"..{version - 1}").rmdir()


@pytest.mark.parametrize("named", ["", "my.rules"])
async def test_a_config_map_swap(tmp_path, named):
    publish(tmp_path, 1, "default n 1")
    async with watching(tmp_path / named) as watched:
        for version in (2, 3):
            publish(tmp_path, version, f"default n {version}")

            assert await watched.attempt()
            assert watched.defaults == {"n": version}
            assert watched.live.current.files == (str(tmp_path / "my.rules"),)


def numbered_rules(version):
    """Rules that show their version twice in the request, and its parity in the reply."""
    return f"""
        default seed {version}
        alias "a" = "moonshotai/Kimi-K2.6" {{
            default max_tokens {version}
            reasoning_field {("reasoning", "reasoning_content")[version % 2]}
        }}
    """


async def test_a_thousand_reloads_under_a_hundred_streams_lose_no_request_and_mix_no_rules(path):
    reloads, streams = 1000, 100
    gates = [asyncio.Event()]
    versions = []

    async def echo_the_rules(request, wire):
        # Every stream pauses in mid-reasoning, until the rules have changed many times.
        answer = f"{request.json['seed']} {request.json['max_tokens']}"
        await Say("before ", gates[-1], "after", "</think>", answer)(request, wire)

    async def stream(session, url):
        body = {"model": "a", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
        async with session.post(f"{url}/v1/chat/completions", json=body) as response:
            *events, done = [line[6:] for line in (await response.text()).split("\n") if line.startswith("data: ")]
        deltas = [json.loads(event)["choices"][0]["delta"] for event in events]
        text = {
            field: "".join(delta.get(field) or "" for delta in deltas)
            for field in ("reasoning", "reasoning_content", "content")
        }
        seed, max_tokens = map(int, text.pop("content").split())
        assert (done, seed) == ("[DONE]", max_tokens)
        assert list(text.values()) == (["", "before after"] if seed % 2 else ["before after", ""])
        versions.append(seed)

    async def client(session, url):
        while not gates[-1].is_set():
            await stream(session, url)

    save(path, numbered_rules(1))
    async with (
        asyncio.timeout(120),
        ScriptedEngine() as engine,
        running(Settings(engine.url, port=0, rules=path)) as sidecar,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
        asyncio.TaskGroup() as clients,
    ):
        engine.script(echo_the_rules)
        watched = Watched(sidecar.rules)
        for _ in range(streams):
            clients.create_task(client(session, sidecar.url))
        while len(engine.requests) < streams:
            await asyncio.sleep(0.01)
        for version in range(2, reloads + 2):
            save(path, numbered_rules(version))
            sidecar.rules.request_reload()
            while watched.defaults["seed"] != version:
                assert await watched.attempt()
            if version % 49 == 0:
                gates.append(asyncio.Event())
                gates[-2].set()
        gates[-1].set()

    assert len(versions) == len(engine.requests) > 10 * streams
    assert len(set(versions)) > 10
