"""Drives a sidecar from outside: in this process or as a command, through an HTTP client or a bare socket."""

import asyncio
import contextlib
import json
import os
import re
import signal
import sys
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from sidecar.server import Settings, running

ROOT = Path(__file__).parents[2]
CHAT = "/v1/chat/completions"
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": {"type": "object"}}}]
CALL_OPENS = "<|tool_calls_section_begin|><|tool_call_begin|>functions.get_weather:0<|tool_call_argument_begin|>"
CALL_CLOSES = "<|tool_call_end|><|tool_calls_section_end|>"
PATIENCE = 15


def chat(text="Hi", **fields):
    return {"model": "moonshotai/Kimi-K2.6", "messages": [{"role": "user", "content": text}], **fields}


def events(stream):
    """The JSON events in an SSE body."""
    return [json.loads(line[6:]) for line in stream.split(b"\n") if line.startswith(b"data: {")]


def said(stream, field="content"):
    return "".join(choice["delta"].get(field) or "" for event in events(stream) for choice in event.get("choices", ()))


async def eventually(condition):
    """Wait for a function, plain or async, to give something true, and return that."""
    async with asyncio.timeout(PATIENCE):
        while True:
            result = condition()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.01)


class Client:
    def __init__(self, url, session):
        self.url, self.session = url, session

    def post(self, body=None, path=CHAT, **options):
        """Use with `async with` to read a stream as it comes."""
        return self.session.post(self.url + path, json=body, **options)

    async def ask(self, body=None, path=CHAT, method="POST", **options):
        """A response that has been read; its bytes are `.data`."""
        async with self.session.request(method, self.url + path, json=body, **options) as response:
            response.data = await response.read()
            return response

    async def get(self, path, **options):
        return await self.ask(path=path, method="GET", **options)

    async def status(self):
        return await (await self.get("/_sidecar/status")).json()

    async def is_ready(self):
        return (await self.get("/_sidecar/ready")).status == 200

    async def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families((await self.get("/_sidecar/metrics")).data.decode())
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    async def counted(self, outcome, times=1):
        """Wait until this many requests have ended with this outcome."""

        async def reached():
            return await self.metric("sidecar_requests_total", outcome=outcome) == times

        await eventually(reached)

    async def send_raw(self, target=CHAT, body=None, method="POST", version="1.1", headers="connection: close\r\n"):
        """Send a request exactly as spelled, on a connection of its own."""
        address = urlsplit(self.url)
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        data = b"" if body is None else json.dumps(body).encode()
        head = f"{method} {target} HTTP/{version}\r\nhost: sidecar\r\ncontent-length: {len(data)}\r\n{headers}\r\n"
        writer.write(head.encode() + data)
        return reader, writer

    async def ask_raw(self, *arguments, **options):
        """The status, and all bytes up to the close."""
        reader, writer = await self.send_raw(*arguments, **options)
        with contextlib.closing(writer):
            data = await asyncio.wait_for(reader.read(), PATIENCE)
        return int(data.split()[1]), data


def _session(**connector):
    timeout = aiohttp.ClientTimeout(total=PATIENCE)
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, **connector), timeout=timeout)


@contextlib.asynccontextmanager
async def sidecar_for(upstream, *, wait=True, **settings):
    """A Client of a sidecar in this process, which is its `.sidecar`."""
    async with running(Settings(upstream, port=0, **settings)) as sidecar, _session() as session:
        client = Client(sidecar.url, session)
        client.sidecar = sidecar
        if wait:
            await eventually(client.is_ready)
        yield client


@contextlib.asynccontextmanager
async def command(folder, *arguments, **variables):
    """A Client of `sidecar serve`, with its `.process` and `.log()`. Each request has a connection of its own."""
    path = folder / "serve.log"
    with path.open("wb") as log:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "sidecar", "serve", "--listen", "127.0.0.1:0", *map(str, arguments)),
            cwd=ROOT,
            env={**os.environ, "TMPDIR": str(folder), **variables},
            stderr=log,
            start_new_session=True,
        )
    try:
        found = await eventually(lambda: re.search(r"listening on (http://[\d.:]+)", path.read_text()))
        async with _session(force_close=True) as session:
            client = Client(found[1], session)
            client.process, client.log = process, path.read_text
            await eventually(client.is_ready)
            yield client
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
