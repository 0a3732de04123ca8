"""--middleware unmerged.Patch: the frontend gets each step's tokens by themselves, as it does on an idle machine.

vLLM 0.17.1 merges the steps that its frontend is late for, and its Kimi parsers lose text when a marker shares a delta.
On two busy cores, the tests would see that at random.
"""

import asyncio

from vllm.v1.engine import async_llm


class EveryOutput(async_llm.RequestOutputCollector):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.waiting = asyncio.Queue()

    def put(self, output):
        self.waiting.put_nowait(output)

    def get_nowait(self):
        return None

    async def get(self):
        output = await self.waiting.get()
        if isinstance(output, Exception):
            raise output
        return output


class Patch:
    """vLLM builds its middleware as it starts. This one leaves the app as it is."""

    def __new__(cls, app):
        async_llm.RequestOutputCollector = EveryOutput
        return app
