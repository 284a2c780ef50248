"""Against a mock of a registry that exchanges a login for a token, as GHCR does. The cluster tests use a real one."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from requests.adapters import HTTPAdapter

from worldstack import WorldstackError
from worldstack.automation.images.registry import by_digest

DIGEST = "sha256:" + "a" * 64
LOGIN = base64.b64encode(b"ci:sesame").decode()


class TokenRegistry(BaseHTTPRequestHandler):
    def do_GET(self):
        token = "member" if self.headers["Authorization"] == f"Basic {LOGIN}" else "anyone"
        self.reply(200, {})
        self.wfile.write(json.dumps({"token": token}).encode())

    def do_HEAD(self):
        allowed = ["Bearer member", *(["Bearer anyone"] if "/public/" in self.path else [])]
        if self.headers["Authorization"] not in allowed:
            self.reply(401, {"Www-Authenticate": f'Bearer realm="http://{self.headers["Host"]}/token",service="mock"'})
        else:
            self.reply(200 if self.path.endswith("/v1") else 404, {"Docker-Content-Digest": DIGEST})

    def reply(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with HTTPServer(("127.0.0.1", 0), TokenRegistry) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_without_a_login_a_public_image_is_found_and_a_private_one_is_not_taken_for_absent(host):
    assert by_digest(f"{host}/public/game:v1") == f"{host}/public/game@{DIGEST}"
    with pytest.raises(WorldstackError, match="docker login"):
        by_digest(f"{host}/private/game:v1")


@pytest.mark.parametrize("kept_in", ["auths", "credHelpers", "credsStore"])
def test_dockers_login_is_used_wherever_it_is_kept(host, tmp_path, monkeypatch, kept_in):
    helper = tmp_path / "docker-credential-mock"
    helper.write_text("""#!/bin/sh\necho '{"Username":"ci","Secret":"sesame"}'""")
    helper.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    settings = {"auths": {host: {"auth": LOGIN}}, "credHelpers": {host: "mock"}, "credsStore": "mock"}
    (tmp_path / "config.json").write_text(json.dumps({kept_in: settings[kept_in]}))
    assert by_digest(f"{host}/private/game:v1") == f"{host}/private/game@{DIGEST}"
    assert by_digest(f"{host}/private/game:v2") is None


def test_docker_hub_is_asked_at_its_own_host_with_the_login_that_docker_keeps_under_another(
    host, tmp_path, monkeypatch
):
    def send_to_the_mock(adapter, request, **options):
        request.url = request.url.replace("https://registry-1.docker.io/", f"http://{host}/")
        assert request.url.startswith(f"http://{host}/")
        return send(adapter, request, **options | {"proxies": None})

    send = HTTPAdapter.send
    monkeypatch.setattr(HTTPAdapter, "send", send_to_the_mock)
    (tmp_path / "config.json").write_text(json.dumps({"auths": {"https://index.docker.io/v1/": {"auth": LOGIN}}}))
    assert by_digest("docker.io/studio/game:v1") == f"docker.io/studio/game@{DIGEST}"


@pytest.mark.parametrize("text", ["", "[]", "e30="])
def test_a_docker_config_that_is_not_one_is_named(host, tmp_path, text):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(WorldstackError, match=r"config\.json: is not JSON"):
        by_digest(f"{host}/private/game:v1")
