"""The gate's real HAProxy on loopback, in front of a server that keeps each body that reaches it."""

import json
import os
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from unittest import mock

from support.players import API
from support.processes import in_background
from support.sandbox import free_ports
from support.servers import serving
from support.waiting import eventually
from worldstack.keeper.formats.paths import GATE_SETTINGS, GATE_SOCKET
from worldstack.keeper.gate import proxy

# Python has no server of HTTP/2, so the same HAProxy passes each request on.
_TRANSLATOR = """
listen engine
  bind 127.0.0.1:{port} proto h2
  http-reuse never
  server recorder 127.0.0.1:{recorder}
"""


@dataclass
class Reply:
    status: int
    headers: object
    body: bytes

    @property
    def code(self):
        return json.loads(self.body).get("code", "ok")


@dataclass
class LocalGate:
    port: int
    proxy: proxy.Proxy
    received: list

    def connect(self):
        return HTTPConnection("127.0.0.1", self.port, timeout=60)

    def post(self, body=b"{}", headers=None, method="CardinalService/SendCommand", instance="game"):
        """A body that is a list is sent in those pieces, with no length."""
        with closing(self.connect()) as connection:
            all_headers = {"Content-Type": "application/json", "X-Email": "ada"} | (headers or {})
            connection.request("POST", f"/arena/{instance}{API}{method}", body, all_headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())


@contextmanager
def local_gate(folder, objects):
    """Its worlds are `game` and `game-2`."""
    (files,) = (each["data"] for each in objects if "haproxy.cfg" in each.get("data", {}))
    port, health_port, engine_port = free_ports(3)
    socket = f"/tmp/worldstack-gate-{port}.sock"  # A socket's path must be short.
    received = []

    def localised(text):
        text = text.replace("0.0.0.0:8080", f"0.0.0.0:{engine_port}").replace('bind "${POD_IP}', "# ")
        text = text.replace(GATE_SOCKET, socket).replace(GATE_SETTINGS, str(folder))
        return text.replace(":8080", f":{port}").replace(":8081", f":{health_port}")

    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(localised(text))
    unpacked = Path(os.environ["WORLDSTACK_CACHE"], "haproxy")
    variables = {"LD_LIBRARY_PATH": ":".join(map(str, unpacked.glob("usr/lib/*-linux-gnu")))}
    command = [unpacked / "usr/sbin/haproxy", "-db", "-f", folder / "haproxy.cfg", "-f", folder / "engine.cfg"]
    names = ("GATE_SOCKET", "SLOTS_MAP", "WORLDS_MAP", "STALLED_MAP", "BLOCKS_MAP")
    with (
        serving(_recorder(received)) as recorder,
        mock.patch.multiple(
            proxy,
            GATE_MAPS=list(map(localised, proxy.GATE_MAPS)),
            **{name: localised(getattr(proxy, name)) for name in names},
        ),
    ):
        (folder / "engine.cfg").write_text(_TRANSLATOR.format(port=engine_port, recorder=recorder))
        with in_background(command, env=variables) as haproxy:
            eventually(lambda: Path(socket).exists() or haproxy.poll() is not None)
            assert haproxy.poll() is None, haproxy.output()
            gate = LocalGate(port, eventually(proxy.Proxy), received)
            Path(socket).unlink()
            for instance in ("game", "game-2"):
                gate.proxy.route(instance, "127.0.0.1", is_stalled=False)
            yield gate
            assert "Lua" not in haproxy.output()


def _recorder(received):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle(self):
            with suppress(ConnectionError):  # The gate ends the connection of a request that it refuses.
                super().handle()

        def do_POST(self):
            body = self._read_body()
            if body is None:
                self.close_connection = True
                return
            received.append(body)
            self.send_response(200)
            is_stream = self.path.endswith("StartEventStream")
            self.send_header("Content-Length", "1000" if is_stream else "2")  # So a stream never ends.
            self.end_headers()
            self.wfile.write(b"{}")

        def _read_body(self):
            """None if it was cut short."""
            if "Content-Length" in self.headers:
                length = int(self.headers["Content-Length"])
                body = self.rfile.read(length)
                return body if len(body) == length else None
            body = b""
            while line := self.rfile.readline():
                length = int(line, 16)
                body += self.rfile.read(length + 2)[:length]
                if not length:
                    return body
            return None

        def log_message(self, *_):
            pass

    return Handler
