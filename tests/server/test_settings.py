import pytest

from sidecar.errors import SidecarError
from sidecar.server.settings import Address
from tests.support.engine import Say
from tests.support.serving import CHAT, chat, sidecar_for


@pytest.mark.parametrize(
    ("given", "url", "port"),
    [
        ("http://127.0.0.1:30000/", "http://127.0.0.1:30000", 30000),
        ("http://127.0.0.1:30000/v1/", "http://127.0.0.1:30000", 30000),
        (" localhost:8000/v1", "http://localhost:8000", 8000),
        ("HTTPS://user:secret@LocalHost/kimi/v1?key=secret", "https://localhost/kimi", 443),
        ("http://[::1]:8000", "http://[::1]:8000", 8000),
    ],
)
def test_an_upstream_is_read_as_people_write_it(given, url, port):
    address = Address.parse(given)
    assert (address.url, address.port) == (url, port)


@pytest.mark.parametrize("given", ["", "ftp://localhost", "http://", "http://u:secret@localhost:port", "http://[::1"])
def test_a_bad_upstream_is_refused_without_quoting_it(given):
    with pytest.raises(SidecarError, match="engine's URL") as caught:
        Address.parse(given)
    assert "secret" not in str(caught.value)


async def test_an_engine_under_a_path_prefix(engine):
    engine.routes = {f"/kimi{path}": script for path, script in {**engine.routes, CHAT: Say("Hi")}.items()}
    async with sidecar_for(f"{engine.url}/kimi/v1") as client:
        assert (await client.ask(chat())).status == 200
