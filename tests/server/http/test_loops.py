import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from sidecar.errors import SidecarError
from sidecar.server.http.loops import refuse_own_upstream
from sidecar.server.settings import Address
from tests.support.serving import ROOT


def check(upstream, bound):
    refuse_own_upstream(Address.parse(upstream), SimpleNamespace(getsockname=lambda: (bound, 8080)))


@pytest.mark.parametrize(
    ("upstream", "bound"),
    [
        ("127.0.0.1:8080", "127.0.0.1"),
        ("localhost:8080/v1", "127.0.0.1"),
        ("0.0.0.0:8080", "127.0.0.1"),
        ("127.0.0.2:8080", "0.0.0.0"),
        ("[::ffff:127.0.0.1]:8080", "0.0.0.0"),
        ("127.0.0.1:8080", "::"),
    ],
)
def test_the_sidecars_own_address_is_refused_in_any_spelling(upstream, bound):
    with pytest.raises(SidecarError, match="own address"):
        check(upstream, bound)


@pytest.mark.parametrize(
    ("upstream", "bound"), [("127.0.0.1:8081", "0.0.0.0"), ("127.0.0.2:8080", "127.0.0.1"), ("[::1]:8080", "0.0.0.0")]
)
def test_another_address_is_not(upstream, bound):
    assert check(upstream, bound) is None


def test_serve_exits_with_the_cure():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-m", "sidecar", "serve", "--upstream", address, "--listen", address]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)

    assert result.returncode == 1 and "choose another port with --listen" in result.stderr
