"""The floor: a relay on uvloop that copies bytes between two sockets and reads none of them.

python -m benchmarks.load.relay PORT ENGINE_PORT
"""

import asyncio
import sys

import uvloop


class FromEngine(asyncio.Protocol):
    def __init__(self, client: asyncio.Transport) -> None:
        self._client = client

    def data_received(self, data):
        self._client.write(data)

    def connection_lost(self, exc):
        self._client.close()


class FromClient(asyncio.Protocol):
    def __init__(self, engine_port: int) -> None:
        self._engine_port = engine_port
        self._engine = None
        self._early = []

    def connection_made(self, transport):
        self._connecting = asyncio.create_task(self._connect(transport))

    async def _connect(self, client):
        loop = asyncio.get_running_loop()
        self._engine, _ = await loop.create_connection(lambda: FromEngine(client), "127.0.0.1", self._engine_port)
        self._engine.writelines(self._early)

    def data_received(self, data):
        if self._engine is None:
            self._early.append(data)
        else:
            self._engine.write(data)

    def connection_lost(self, exc):
        self._connecting.cancel()
        if self._engine is not None:
            self._engine.close()


async def serve(port: int, engine_port: int) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: FromClient(engine_port), "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(*map(int, sys.argv[1:])))
