"""What a page on another site may call, and a service's own route, behind each kind of router."""

import pytest

from support.gateways import GATEWAY, add_gateway
from support.players import API, Player
from support.sandbox import eventually

SITE = '[[services]]\nid = "site"\nimage = "sandbox.local/busybox:1"\nports = [8000]\n'
SERVER = {"command": ["sh", "-c"], "args": ["echo '$(HOME)' >/dev/shm/page; exec busybox httpd -fp 8000 -h /dev/shm"]}
KINDS = ['kind = "traefik"', 'kind = "ingress", host = "{instance}.{project}.test"', GATEWAY]


@pytest.mark.parametrize("kind", KINDS, ids=["traefik", "ingress", "gateway"])
def test_cors_is_granted_to_the_named_origins_and_a_service_is_reached(new_stack, sandbox, game, kind):
    add_gateway(sandbox)
    cors = 'cors = ["https://Play.example.com:443/", "https://*.beta.example.com"]'
    services = {"site": SERVER | {"route": True, "grace_period": 0}}
    stack = new_stack(tier=f"gate = true\nrouting = {{ {kind}, {cors} }}", services=services)
    stack.project.write("world.toml", (stack.project.root / "world.toml").read_text() + SITE)
    player, site = (Player(url, game, "game") for url in stack.apply().values())
    player.join("ada")

    def granted(method, origin):
        reply = player.request(method, API + "CardinalService/SendCommand", Origin=origin)
        return reply.status, reply.headers["Access-Control-Allow-Origin"], reply.headers["Access-Control-Allow-Headers"]

    for origin in ("https://play.example.com", "https://eu.beta.example.com"):
        status, allowed, headers = granted("OPTIONS", origin)
        assert (status, allowed, granted("POST", origin)[1]) == (204, origin, origin)
        assert {"connect-protocol-version", "authorization", "x-email"} < set(headers.split(","))
    for origin in ("https://play.example.com.evil.test", "https://playXexample.com", "http://play.example.com"):
        assert granted("OPTIONS", origin)[1] is None
    eventually(lambda: site.request("GET", "/page").read() == b"$(HOME)\n")
