import pytest
import uvloop

from tests.support.engine import ScriptedEngine
from tests.support.serving import sidecar_for


def pytest_asyncio_loop_factories(config, item):
    """`serve` runs on uvloop, whose transports report a broken connection in their own way."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def engine():
    async with ScriptedEngine() as engine:
        yield engine


@pytest.fixture
async def client(engine):
    async with sidecar_for(engine.url) as client:
        yield client


@pytest.fixture
def rules(tmp_path):
    """Writes the rule file, and gives its path."""

    def write(text):
        (tmp_path / "site.rules").write_text(text)
        return tmp_path / "site.rules"

    return write
