"""The gate's real HAProxy on loopback, in front of a server that keeps each body that reaches it."""

import json
import os
import subprocess
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from socket import create_connection
from unittest import mock

from support.players import API
from support.processes import in_background
from support.sandbox import free_ports
from support.waiting import eventually
from worldstack.keeper.formats.paths import GATE_SETTINGS, GATE_SOCKET
from worldstack.keeper.gate import proxy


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
    bodies: Path

    @property
    def received(self):
        return [path.read_bytes() for path in sorted(self.bodies.iterdir())]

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

    def localised(text):
        text = text.replace("0.0.0.0:8080", f"0.0.0.0:{engine_port}").replace('bind "${POD_IP}', "# ")
        text = text.replace(GATE_SOCKET, socket).replace(GATE_SETTINGS, str(folder))
        return text.replace(":8080", f":{port}").replace(":8081", f":{health_port}")

    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(localised(text))
    unpacked = Path(os.environ["WORLDSTACK_CACHE"], "haproxy")
    variables = {"LD_LIBRARY_PATH": ":".join(map(str, unpacked.glob("usr/lib/*-linux-gnu")))}
    command = [unpacked / "usr/sbin/haproxy", "-db", "-f", folder / "haproxy.cfg"]
    names = ("GATE_SOCKET", "SLOTS_MAP", "WORLDS_MAP", "STALLED_MAP", "BLOCKS_MAP")
    with (
        _recorder(folder, engine_port) as bodies,
        mock.patch.multiple(
            proxy,
            GATE_MAPS=list(map(localised, proxy.GATE_MAPS)),
            **{name: localised(getattr(proxy, name)) for name in names},
        ),
        in_background(command, env=variables) as haproxy,
    ):
        eventually(lambda: Path(socket).exists() or haproxy.poll() is not None)
        assert haproxy.poll() is None, haproxy.output()
        gate = LocalGate(port, eventually(proxy.Proxy), bodies)
        Path(socket).unlink()
        for instance in ("game", "game-2"):
            gate.proxy.route(instance, "127.0.0.1", is_stalled=False)
        yield gate
        assert "Lua" not in haproxy.output()


@contextmanager
def _recorder(folder, port):
    """Gives the folder of the bodies."""
    bodies = folder / "bodies"
    bodies.mkdir()
    subprocess.run(["go", "build", "-o", folder / "recorder", Path(__file__).with_name("recorder.go")], check=True)
    with in_background([folder / "recorder", f"127.0.0.1:{port}", bodies]) as recorder:
        eventually(lambda: create_connection(("127.0.0.1", port))).close()
        yield bodies
        assert "connection error" not in recorder.output()  # That would fail the other players' requests too.
