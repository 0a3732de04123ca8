"""Starts the servers that the benchmarks compare, all on loopback, and reads what each process has used. Linux only."""

import contextlib
import http.client
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.load.script import MODEL, Script

ROOT = Path(__file__).parents[2]
NGINX = """
daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
events {{ worker_connections 8192; }}
http {{
    access_log {folder}/access.log;
    client_body_temp_path {folder}; proxy_temp_path {folder};
    fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
    client_max_body_size 128m; client_body_buffer_size 2m; keepalive_requests 1000000;
    upstream engine {{ server 127.0.0.1:{engine}; keepalive 1024; keepalive_requests 1000000; }}
    server {{
        listen 127.0.0.1:{port} backlog=4096;
        location / {{
            proxy_pass http://engine; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
        }}
    }}
}}
"""


def cpu_seconds(pid: int) -> float:
    """User and system time, over all threads. The clock's id is what `clock_getcpuclockid` gives."""
    return time.clock_gettime(~pid << 3 | 2)


@dataclass
class Server:
    name: str
    port: int
    process: subprocess.Popen
    log: Path
    started_in: float = 0.0
    """Seconds from launch until it had relayed a reply."""
    start_cpu: float = 0.0

    def cpu(self) -> float:
        return cpu_seconds(self.process.pid)

    def memory(self) -> float:
        """Resident megabytes."""
        return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def fetch(self, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            try:
                connection.request("POST" if body else "GET", path, body, {"content-type": "application/json"})
                response = connection.getresponse()
                return response.status, response.read()
            except (OSError, http.client.HTTPException):
                return 0, b""

    def counts(self, name: str, label: str) -> dict[str, int]:
        """A sidecar's counter, summed by one label."""
        counts: dict[str, int] = {}
        for family in text_string_to_metric_families(self.fetch("/_sidecar/metrics")[1].decode()):
            for sample in family.samples:
                if sample.name == name and sample.labels.get("route", "/v1/chat/completions") == "/v1/chat/completions":
                    counts[sample.labels[label]] = counts.get(sample.labels[label], 0) + int(sample.value)
        return counts

    def kill(self) -> None:
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Servers(contextlib.ExitStack):
    """Everything started through it ends with the `with` block."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="sidecar-bench-")))
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))

    def engine(self, port: int | None = None) -> Server:
        port = port or _free_port()
        return self._start("engine", port, sys.executable, "-m", "benchmarks.load.engine", port)

    def sidecar(self, engine: Server, *flags: object, name: str = "sidecar", checkout: Path = ROOT) -> Server:
        port = _free_port()
        where = ("--upstream", f"http://127.0.0.1:{engine.port}", "--listen", f"127.0.0.1:{port}")
        return self._start(name, port, sys.executable, "-m", "sidecar", "serve", *where, *flags, folder=checkout)

    def relay(self, engine: Server) -> Server:
        port = _free_port()
        return self._start("uvloop", port, sys.executable, "-m", "benchmarks.load.relay", port, engine.port)

    def nginx(self, engine: Server) -> Server:
        port, config = _free_port(), self.folder / "nginx.conf"
        config.write_text(NGINX.format(folder=self.folder, engine=engine.port, port=port))
        return self._start(
            "nginx", port, _program("nginx", "apt-get install nginx-light"), "-e", "stderr", "-c", config
        )

    def smg(self, workers: list[Server], *flags: object) -> Server:
        port = _free_port()
        return self._start(
            "SMG",
            port,
            *(_program("smg", "pip install '.[bench]'"), "launch", "--policy", "round_robin"),
            *("--host", "127.0.0.1", "--port", port),
            *("--prometheus-host", "127.0.0.1", "--prometheus-port", _free_port()),
            *("--log-level", "warn", "--disable-tokenizer-autoload", *flags),
            *("--worker-urls", *(f"http://127.0.0.1:{worker.port}" for worker in workers)),
        )

    def _start(self, name: str, port: int, *command: object, folder: Path = ROOT) -> Server:
        log = self.folder / f"{port}.log"
        # As installed: with default flags, and with its bytecode compiled once.
        unwanted = ("SIDECAR_", "PYTHONDONTWRITEBYTECODE")
        environment = {key: value for key, value in os.environ.items() if not key.startswith(unwanted)}
        began = time.perf_counter()
        with log.open("ab") as output:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=folder,
                env={**environment, "HF_HUB_OFFLINE": "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        server = Server(name, port, process, log)
        self.callback(server.kill)
        while server.fetch("/v1/chat/completions", Script(4).request())[0] != 200:
            if process.poll() is not None or time.perf_counter() - began > 60:
                sys.exit(f"{name} did not come to serve {MODEL}:\n{log.read_text()[-2000:]}")
            time.sleep(0.01)
        server.started_in, server.start_cpu = time.perf_counter() - began, server.cpu()
        return server


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _program(name: str, how_to_install: str) -> str:
    places = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", ""), "/usr/sbin"])
    return shutil.which(name, path=places) or sys.exit(f"{name} is needed: {how_to_install}")
