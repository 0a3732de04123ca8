import asyncio
import json

from sidecar.engines import thinking_kwargs
from sidecar.learn import collect, learn
from tests.learn.templates import model
from tests.support.templates.engine import TemplateEngine


def learned_from(source, refuses=lambda request: False, reads=dict):
    engine = TemplateEngine(model(source), "prod-model")

    async def render(request):
        request = request | {"messages": [*map(reads, request["messages"])]}
        try:
            return None if refuses(request) else engine.prompt_of(json.loads(json.dumps(request)))
        except Exception:  # a template may raise anything
            return None

    return learn(asyncio.run(collect(render, thinking_kwargs("on"), thinking_kwargs("off"))))
