"""A store that is shared by several processes, or outlives one."""

import asyncio
import contextlib
import os
import signal

import aiohttp

from tests.responses.support import ROUTE, create, key, refused, request, response_in
from tests.support.engine import ScriptedEngine
from tests.support.serving import command, eventually, sidecar_for


async def test_after_a_kill_the_file_holds_every_response_that_was_delivered(tmp_path):
    delivered = []

    async def keep_asking(client):
        with contextlib.suppress(aiohttp.ClientError):
            for _ in range(500):
                delivered.append(response_in((await client.ask(request(stream=True), ROUTE)).data)["id"])

    store = f"sqlite:{tmp_path}/responses.db"
    async with ScriptedEngine() as engine:
        async with command(tmp_path, "--upstream", engine.url, "--store", store) as client:
            asking = [asyncio.create_task(keep_asking(client)) for _ in range(8)]
            await eventually(lambda: len(delivered) >= 40)
            client.process.kill()
            await asyncio.gather(*asking)
        async with sidecar_for(engine.url, store=store) as client:
            assert {(await client.get(f"{ROUTE}/{name}")).status for name in delivered} == {200}


async def test_workers_share_a_store_that_goes_with_them(tmp_path):
    async def converse(client):
        previous = None
        for _ in range(8):
            previous = (await create(client, previous_response_id=previous))["id"]

    async with ScriptedEngine() as engine, command(tmp_path, "--upstream", engine.url, "--workers", 2) as client:
        await asyncio.gather(*(converse(client) for _ in range(6)))
        assert len(engine.requests[-1].json["messages"]) == 15
        assert list(tmp_path.glob("*/responses.sqlite"))
        client.process.terminate()
        await client.process.wait()
        assert not list(tmp_path.glob("*/responses.sqlite"))


async def test_the_last_worker_removes_the_store_if_the_supervisor_is_killed(tmp_path):
    async with ScriptedEngine() as engine, command(tmp_path, "--upstream", engine.url, "--workers", 2) as client:
        assert (await create(client))["store"]
        assert list(tmp_path.glob("*/responses.sqlite"))
        client.process.kill()
        await eventually(lambda: not list(tmp_path.glob("sidecar-*")))


async def test_a_start_removes_the_store_of_a_sidecar_that_was_killed_but_not_of_one_that_runs(tmp_path):
    async with ScriptedEngine() as engine:
        async with command(tmp_path, "--upstream", engine.url, "--workers", 2) as client:
            response = await create(client)
            async with command(tmp_path, "--upstream", engine.url):
                assert (await client.get(f"{ROUTE}/{response['id']}")).status == 200
            os.killpg(client.process.pid, signal.SIGKILL)
        assert list(tmp_path.glob("*/responses.sqlite"))
        async with command(tmp_path, "--upstream", engine.url):
            assert not list(tmp_path.glob("sidecar-*"))


async def test_two_sidecars_share_redis_and_outlive_it(redis_server):
    async with (
        ScriptedEngine() as engine,
        sidecar_for(engine.url, store=redis_server.url) as one,
        sidecar_for(engine.url, store=redis_server.url) as other,
    ):
        first = await create(one, key("ann"), input="Long. " * 3000)
        second = await create(other, key("ann"), previous_response_id=first["id"])
        assert len(engine.requests[-1].json["messages"]) == 3
        assert (await refused(one, key("bob"), previous_response_id=second["id"]))[0] == 400

        redis_server.stop()
        assert (await create(one))["store"] is False
        assert (await refused(one, key("ann"), previous_response_id=second["id"]))[0] == 503
        redis_server.start()
        assert (await create(one))["store"] is True
        assert (await refused(one, key("ann"), previous_response_id=second["id"]))[0] == 400
        await create(one, previous_response_id=(await create(other))["id"])
