"""A kubeconfig means to us what it means to kubectl."""

import json
import select
import socket
import ssl
import subprocess
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import BaseRequestHandler
from threading import Thread

import pytest
import yaml

from support.servers import serving
from worldstack import WorldstackError
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.execute import execute

BOX = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "box", "namespace": "platform"},
    "spec": {"containers": [{"name": "box"}]},
}


@pytest.fixture
def write(sandbox, tmp_path):
    """Writes a kubeconfig for the sandbox with this user. Beside it are the files `token` and `plugin`."""
    config = yaml.safe_load((sandbox.folder / "kubeconfig").read_text())
    token = sandbox.kubectl("config", "view", "--raw", "-ojsonpath={.users[0].user.token}")
    (tmp_path / "token").write_text(f"{token}\n")
    reply = {"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status": {"token": token}}
    (tmp_path / "plugin").write_text(f"#!/bin/sh\necho '{json.dumps(reply)}'")
    (tmp_path / "plugin").chmod(0o700)

    def write(user, **cluster):
        config["users"][0]["user"] = user
        config["clusters"][0]["cluster"] |= cluster
        path = tmp_path / "config"
        path.write_text(json.dumps(config))
        return str(path)

    return write


def plugin(command):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": command}}


def who(cluster):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    return cluster.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)["status"]["userInfo"]


@pytest.mark.parametrize(
    "user",
    [
        {"tokenFile": "token"},
        {"tokenFile": "token", "token": "stale"},
        {"tokenFile": "token", **plugin("not-installed")},
        plugin("./plugin"),
        {"tokenFile": "token", "as": "deployer", "as-groups": ["a", "b"], "as-user-extra": {"example.com/why": ["x"]}},
    ],
)
def test_we_are_who_kubectl_is(sandbox, write, user):
    path = write(user)
    theirs = json.loads(sandbox.kubectl("auth", "whoami", "--output=json", env={"KUBECONFIG": path}))
    assert who(Cluster("sandbox", path)) == theirs["status"]["userInfo"]


def test_a_command_in_a_pod_is_also_run_as_the_impersonated_user(write):
    with pytest.raises(WorldstackError, match=r'User ."deployer." cannot'):
        execute(Cluster("sandbox", write({"tokenFile": "token", "as": "deployer"})), BOX, ["true"])


@pytest.mark.parametrize(
    ("command", "problem"),
    [("not-installed", "not-installed, which is not installed"), ("false", "false gave no login")],
)
def test_a_plugin_that_is_missing_or_fails_stops_us_by_name(write, command, problem):
    with pytest.raises(WorldstackError, match=problem):
        who(Cluster("sandbox", write(plugin(command))))


def test_the_first_of_several_files_has_the_current_context(sandbox, write, tmp_path, monkeypatch):
    other = tmp_path / "other"
    other.write_text("current-context: elsewhere\nusers: [{name: admin, user: {token: wrong}}]")
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/none:{write({'tokenFile': 'token'})}:{other}")
    assert who(Cluster(None)) == who(sandbox.cluster)


@pytest.mark.parametrize("scheme", ["socks5", "http"])
def test_requests_and_commands_go_through_a_proxy(sandbox, write, scheme):
    api = ("127.0.0.1", sandbox.api_port)
    carried = []

    class Proxy(BaseRequestHandler):
        def handle(self):
            for reply in [b"\5\0", b"\5\0\0\1" + bytes(6)] if scheme == "socks5" else [b"HTTP/1.1 200 OK\r\n\r\n"]:
                self.request.recv(4096)
                self.request.sendall(reply)
            carried.append(1)
            with socket.create_connection(api) as server, suppress(OSError):
                ends = {server: self.request, self.request: server}
                while True:
                    (ready, *_), _, _ = select.select(ends, [], [])
                    data = ready.recv(1 << 16)
                    if not data:
                        break
                    ends[ready].sendall(data)

    with serving(Proxy) as port:
        cluster = Cluster("sandbox", write({"tokenFile": "token"}, **{"proxy-url": f"{scheme}://127.0.0.1:{port}"}))
        assert execute(cluster, BOX, ["echo", "hello"], folder="/dev/shm") == "hello\n"
    assert len(carried) == 2


def test_an_authority_without_key_identifiers_is_trusted_as_go_trusts_it(write, tmp_path):
    """As older EKS and GKE clusters have. Python 3.13 rejects it unless told otherwise."""
    script = r"""
        key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        openssl req -x509 $key -keyout ca.key -out ca.crt -subj /CN=ca \
          -config /dev/null -addext basicConstraints=CA:true
        openssl req $key -keyout tls.key -subj /CN=api |
          openssl x509 -req -CA ca.crt -CAkey ca.key -out tls.crt -extfile more
    """
    (tmp_path / "more").write_text(
        "subjectAltName=DNS:api.example\nauthorityKeyIdentifier=none\nsubjectKeyIdentifier=none"
    )
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, capture_output=True)

    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"major": "1"}')

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.handle_request, daemon=True).start()
        place = {"server": f"https://127.0.0.1:{server.server_port}", "certificate-authority": "ca.crt"}
        cluster = Cluster("sandbox", write({}, **place, **{"tls-server-name": "api.example"}))
        assert cluster.read("/version") == {"major": "1"}
    assert not cluster._transport._tls.verify_flags & ssl.VERIFY_X509_STRICT
