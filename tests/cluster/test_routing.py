import ssl
from http.client import HTTPSConnection

import pytest

from support.gateways import GATEWAY, add_gateway
from support.players import Player, read_frame
from support.sandbox import eventually

COMMAND, STATE = "CardinalService/SendCommand", "DebugService/GetState"


@pytest.fixture(params=["gate = true", "gate = false"])
def new_stack(request, new_stack):
    return lambda name="test", tier="", **config: new_stack(name, f"{request.param}\n{tier}", **config)


def test_tls_is_served_and_the_debug_service_is_routed_only_with_debug(new_stack, sandbox, game, tmp_path):
    stack = new_stack(tier=f'debug = false\nrouting = {{ tls_secret = "cert", port = {sandbox.tls_port} }}')
    url = stack.apply()["game"]
    host, key, certificate = f"{game}.test.test", tmp_path / "key", tmp_path / "certificate"
    sandbox.run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate),
        *("-subj", f"/CN={host}", "-addext", f"subjectAltName=DNS:{host}"),
    )
    stack.kubectl("create", "secret", "tls", "cert", "--key", key, "--cert", certificate)
    assert url == f"https://{host}:{sandbox.tls_port}/studio/{game}/game"

    class TlsPlayer(Player):
        def connect(self):
            plain = super().connect()
            plain.connect()
            secure = HTTPSConnection(host)
            secure.sock = ssl.create_default_context(cafile=certificate).wrap_socket(plain.sock, server_hostname=host)
            return secure

    player = TlsPlayer(url, game, "game")
    assert player.send("join", "ada") == "HTTP/2.0"
    with player.post(STATE) as response:
        assert response.status == 404
        assert "Standin-Protocol" not in response.headers  # The router or the gate answered, not the shard.


def test_other_controllers_get_a_host_for_each_instance(new_stack, game):
    stack = new_stack(tier='routing = { kind = "ingress", host = "{instance}.{project}.test" }')
    stack.configure(shards={"game": {"pool_size": 2}})
    urls = stack.apply()
    assert urls["game-2"] == f"http://game-2.{game}.test:{stack.sandbox.web_port}"
    Player(urls["game-2"], game, "game-2").join("ada")
    Player(urls["game"], game, "game").expect()


def test_gateway_routes_serve_both_url_forms_and_streams(new_stack, sandbox, game):
    add_gateway(sandbox)
    stack = new_stack(tier=f"routing = {{ {GATEWAY} }}")
    stack.up()

    old, new = Player(stack.outputs()["urls"]["game"], game, "game"), stack.player()
    assert old.send("join", "ada") == new.send("join", "grace") == "HTTP/2.0"
    new.expect("ada", "grace")
    with new.post("CardinalService/StartEventStream") as stream:
        read_frame(stream)
        old.send("join", "edsger")
        assert read_frame(stream)["event"]["name"] == "joined"
    assert stack.worldstack("diff") == stack.worldstack("diff", "--drift") == ""


def test_two_stacks_cannot_claim_one_url(new_stack, game):
    first, second = new_stack("first"), new_stack("second", host=f"{game}.first.test", pins={"nats": "provision"})
    first.apply()
    assert f"is already served by Ingress {first.namespace}/" in second.up(status=None)
    assert second.namespace not in second.kubectl("get", "namespaces")
    eventually(lambda: first.player().status(COMMAND) == 400)
