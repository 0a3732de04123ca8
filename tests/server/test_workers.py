"""`--workers N`, as real processes."""

import asyncio
import os
import shutil
import signal

import aiohttp

from tests.support.serving import chat, command, eventually, said


async def each_worker(client, count=2, but=None):
    """The status of each worker, by its process id. Connections that arrive together are shared out."""
    found = {}

    async def all_answered():
        for status in await asyncio.gather(*(client.status() for _ in range(16))):
            found[status["pid"]] = status
        return len(found.keys() - {but}) == count

    await eventually(all_answered)
    return found


async def rules_become(client, old_hash):
    async def changed():
        hashes = {status["rules"]["hash"] for status in (await each_worker(client)).values()}
        return len(hashes) == 1 and old_hash not in hashes and hashes.pop()

    return await eventually(changed)


async def test_workers_share_a_port_reload_together_and_add_up_their_metrics(engine, rules, tmp_path):
    path = rules("reasoning_grammar engine\nforce temperature 0.25")
    async with command(tmp_path, "--upstream", engine.url, "--workers", 2, "--rules", path) as client:
        first = await rules_become(client, None)
        await asyncio.gather(*(client.ask(chat()) for _ in range(40)))
        await client.counted("ok", 40)
        assert await eventually(lambda: client.log().count("cannot honour")) == 1

        rules("force temperature 0.75")
        client.process.send_signal(signal.SIGHUP)
        await rules_become(client, first)
        await asyncio.gather(*(client.ask(chat()) for _ in range(20)))
        assert {request.json["temperature"] for request in engine.requests[40:]} == {0.75}


async def test_a_dead_worker_is_replaced_with_the_last_good_rules_and_its_counts_stay(engine, rules, tmp_path):
    async with command(tmp_path, "--upstream", engine.url, "--workers", 2, "--rules", rules("# none")) as client:
        first = await rules_become(client, None)
        rules("force temperature 0.75")
        good = await rules_become(client, first)
        await asyncio.gather(*(client.ask(chat()) for _ in range(20)))
        rules("force temperature {")
        await eventually(lambda: client.log().count("not reloaded") == 2)

        victim = min(await each_worker(client))
        os.kill(victim, signal.SIGKILL)
        await eventually(lambda: f"worker {victim} was killed by signal 9" in client.log())
        assert {status["rules"]["hash"] for status in (await each_worker(client, but=victim)).values()} == {good}
        await client.counted("ok", 20)


async def test_sigterm_drains_every_worker_and_cleans_up(engine, tmp_path):
    go_on = asyncio.Event()
    engine.say("</think>", "Hello", go_on, " there")
    async with command(tmp_path, "--upstream", engine.url, "--workers", 2) as client:
        asked = [asyncio.create_task(client.ask(chat(stream=True))) for _ in range(8)]
        await eventually(lambda: len(engine.requests) == 8)
        os.killpg(client.process.pid, signal.SIGTERM)  # as systemd does; the supervisor then sends another
        await eventually(lambda: "stopping" in client.log())
        go_on.set()
        assert [said((await task).data) for task in asked] == ["Hello there"] * 8
        assert await client.process.wait() == 0
    assert not list(tmp_path.glob("sidecar-*"))


async def test_workers_do_not_outlive_their_supervisor(engine, tmp_path):
    async with command(tmp_path, "--upstream", engine.url, "--workers", 2) as client:
        client.process.kill()

        async def port_is_closed():
            try:
                await client.get("/_sidecar/health")
            except OSError:
                return True
            except aiohttp.ServerDisconnectedError:
                return False

        assert await eventually(port_is_closed)


async def test_workers_outlive_their_temporary_folder_and_keep_their_counts(engine, tmp_path):
    async with command(tmp_path, "--upstream", engine.url, "--workers", 2) as client:
        victim = min(await each_worker(client))
        await asyncio.gather(*(client.get("/version") for _ in range(10)))
        await client.counted("engine_refused", 10)
        (folder,) = tmp_path.glob("sidecar-*")
        shutil.rmtree(folder)
        replies = await asyncio.gather(*(client.ask(chat()) for _ in range(20)))
        assert {reply.status for reply in replies} == {200}
        await client.counted("ok", 20)
        await client.counted("engine_refused", 10)

        shutil.rmtree(folder)
        os.kill(victim, signal.SIGKILL)
        await eventually(lambda: "starting another" in client.log())
        await each_worker(client, but=victim)
        assert "ERROR" not in client.log()
