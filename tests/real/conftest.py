"""Each test runs on the set-ups that its `on` mark names, or on the usual four. One server is up at a time."""

import contextlib

import pytest

from tests.real.client import Caller
from tests.real.setups import FOUR
from tests.support.serving import sidecar_for


def pytest_addoption(parser):
    parser.addoption("--engine", choices=["sglang", "vllm"], help="run only on the set-ups of this engine")


def pytest_configure(config):
    config.addinivalue_line("markers", "on(*setups): the real servers that a test runs on")


def pytest_generate_tests(metafunc):
    mark = metafunc.definition.get_closest_marker("on")
    metafunc.parametrize("setup", mark.args if mark else FOUR, ids=lambda setup: setup.name, indirect=True)
    if "stream" in metafunc.fixturenames:
        metafunc.parametrize("stream", [False, True], ids=["whole", "stream"])


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if engine := config.getoption("engine"):
        items[:] = [item for item in items if item.callspec.params["setup"].kind == engine]
    items.sort(key=lambda item: item.callspec.params["setup"].port)


@pytest.fixture(scope="session")
def servers():
    with contextlib.ExitStack() as stack:
        yield stack, []


@pytest.fixture
def setup(request, servers):
    stack, current = servers
    if current != [request.param]:
        stack.close()
        stack.enter_context(request.param.running())
        current[:] = [request.param]
    return request.param


@pytest.fixture
async def serve(setup, tmp_path):
    """Starts a sidecar before the engine, with these rules."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(rules=None):
            path = tmp_path / "sidecar.rules"
            path.write_text(rules or "")
            sidecar = await stack.enter_async_context(sidecar_for(setup.url, rules=path if rules else None))
            caller = await stack.enter_async_context(Caller(sidecar.url, setup.model))
            caller.sidecar, caller.rules = sidecar, path
            return caller

        yield start
