"""Each way of reaching a store that the engine has, and the limits that a store may set."""

import io
import os
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs

import pytest

from support.sandbox import free_ports
from support.servers import certificate, nats_cluster, nats_operator, nats_server, serving
from support.snapshots import snapshot
from support.stores import GAME, NatsEngine
from support.waiting import eventually
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.commands import open_store
from worldstack.keeper.store.base import StoreError
from worldstack.keeper.store.nats_connection import Connection


def round_trip(**variables):
    store, content = open_store(GAME | variables), os.urandom(300_000)
    key = store.file_key("game/copy")
    store.put(key, io.BytesIO(content), "")
    found = io.BytesIO()
    store.get(key, found)
    return found.getvalue() == content


@pytest.mark.parametrize(
    ("login", "authorization"),
    [("me:p%40ss@", {"user": "me", "password": "p@ss"}), ("s3cret@", {"token": "s3cret"})],
    ids=["password", "token"],
)
def test_nats_takes_a_login_in_the_url_and_a_wrong_one_is_not_printed(tmp_path, login, authorization):
    with nats_server(tmp_path, authorization=authorization) as port:
        assert round_trip(NATS_URL=f"nats://{login}127.0.0.1:1, nats://{login}127.0.0.1:{port}")
        with pytest.raises(StoreError, match="Authorization Violation") as refusal:
            round_trip(NATS_URL=f"nats://me:hunter2@127.0.0.1:{port}")
    assert "hunter2" not in str(refusal.value)


def test_nats_takes_a_credentials_file_over_tls_and_an_unknown_authority_is_refused(tmp_path):
    with nats_server(tmp_path, tls=certificate(tmp_path, "IP:127.0.0.1"), **nats_operator(tmp_path)) as port:
        login = {"NATS_URL": f"tls://127.0.0.1:{port}", "NATS_CREDENTIALS_FILE": str(tmp_path / "user.creds")}
        assert round_trip(**login, SSL_CERT_DIR=str(tmp_path))
        with pytest.raises(StoreError, match="CERTIFICATE_VERIFY_FAILED"):
            round_trip(**login)


@pytest.mark.parametrize("has_tls", [False, True])
def test_a_private_authority_leaves_it_to_the_server_whether_a_plain_url_gets_tls(tmp_path, has_tls):
    tls = certificate(tmp_path, "IP:127.0.0.1")
    with nats_server(tmp_path, **{"tls": tls} if has_tls else {}) as port:
        assert round_trip(NATS_URL=f"nats://127.0.0.1:{port}", SSL_CERT_DIR=str(tmp_path))


@pytest.mark.parametrize("scheme", ["ws", "wss"])
def test_nats_is_reached_over_websocket(tmp_path, scheme):
    (port,) = free_ports(1)
    tls = {"tls": certificate(tmp_path, "IP:127.0.0.1")} if scheme == "wss" else {"no_tls": True}
    with nats_server(tmp_path, websocket={"listen": f"127.0.0.1:{port}"} | tls):
        assert round_trip(NATS_URL=f"{scheme}://127.0.0.1:{port}", SSL_CERT_DIR=str(tmp_path))


def test_a_full_bucket_drops_old_checkpoints_and_never_the_newest(tmp_path):
    with nats_server(tmp_path) as port:
        engine = NatsEngine(f"nats://127.0.0.1:{port}")
        keeper = CheckpointRepository(
            open_store(engine.variables | {"WORLDSTACK_MAX_BYTES": "450000"}), "game", keep=12
        )
        for tick in range(1, 9):
            engine.save(keeper.snapshot_key(), snapshot(tick, tick, "x" * 100_000))
            keeper.prepare_boot("game:1")
        engine.save(keeper.snapshot_key(), snapshot(0, 9))
        assert (keeper.prepare_boot("game:1").tick, keeper.catalog.was_full) == (8, True)


def test_s3_is_reached_with_a_web_identity(tmp_path):
    """A mock, which plays both STS and S3. The other tests have a real server check our signatures."""
    seen = {}

    class Aws(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.update(parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"<AccessKeyId>ASIA</AccessKeyId><SecretAccessKey>s</SecretAccessKey>")
            self.wfile.write(b"<SessionToken>session</SessionToken>")

        def do_HEAD(self):
            seen.update(self.headers)
            self.send_error(404)

    token = tmp_path / "token"
    token.write_text("jwt\n")
    with serving(Aws) as port:
        identity = {"AWS_WEB_IDENTITY_TOKEN_FILE": str(token), "AWS_ROLE_ARN": "arn:role"}
        store = open_store(
            GAME | identity | {"CARDINAL_S3_BUCKET": "b", "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}
        )
        assert store.stat(store.snapshot_key("game", "organization")).state == "absent"
    assert (seen["WebIdentityToken"], seen["RoleArn"], seen["X-Amz-Security-Token"]) == (
        ["jwt"],
        ["arn:role"],
        "session",
    )
    assert "Credential=ASIA/" in seen["Authorization"]


def test_an_account_that_allows_one_replica_gets_one(tmp_path):
    """Only a cluster takes three replicas at all, and only a signed account can have a limit for each number."""
    config = nats_operator(tmp_path, only_one_replica=True)
    with nats_cluster(tmp_path, jetstream={"store_dir": "."}, **config) as servers:
        url, _ = next(iter(servers.values()))
        login = {"NATS_URL": url, "NATS_CREDENTIALS_FILE": str(tmp_path / "user.creds")}
        connection = Connection(login)

        def refusal_of_three():
            with suppress(StoreError):  # Until the servers have a leader.
                reply = connection.request("$JS.API.STREAM.CREATE.probe", {"name": "probe", "num_replicas": 3})
                return reply["error"]["err_code"] == 10120

        def stores_a_file():
            with suppress(StoreError):  # Until they have all their routes, which can be after that.
                return round_trip(**login)

        eventually(refusal_of_three)
        eventually(stores_a_file)
