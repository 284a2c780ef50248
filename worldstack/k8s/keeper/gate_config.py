"""The files that configure the gate's HAProxy."""

from functools import cache
from pathlib import Path
from string import Template

from worldstack.k8s.game.routing import SHARD_PORT, routed_apis
from worldstack.keeper.formats.gate import SLOTS
from worldstack.keeper.formats.paths import (
    BLOCKS_MAP,
    GATE_MAPS,
    GATE_SETTINGS,
    GATE_SOCKET,
    SLOTS_MAP,
    STALLED_MAP,
    WORLDS_MAP,
)
from worldstack.options.game import ManifestOptions
from worldstack.options.routing import Routing
from worldstack.world import World

HEALTH_PORT = 8081
"""It only tells whether the gate is ready, closed or busy."""

_TEMPLATES = Path(__file__).with_name("gate_files")
_PROBE_CONNECTIONS = 100
_TOKEN = "token %[req.fhdr(authorization,1),word(-1,' ')]"
"""The engine reads the first such header, and does not mind how `Bearer` is written."""
_DEV_LOGIN = f"%[req.fhdr(x-email,1)] %[req.fhdr(x-player-id,1)] {_TOKEN}"
_CONNECT_HEADERS = (
    "content-type",
    "authorization",
    "x-email",
    "x-player-id",
    "x-user-agent",
    "x-grpc-web",
    "grpc-timeout",
    "connect-protocol-version",
    "connect-timeout-ms",
    "connect-accept-encoding",
    "connect-content-encoding",
)


def gate_files(world: World, routing: Routing, options: ManifestOptions) -> dict[str, str]:
    values = {
        "folder": GATE_SETTINGS,
        "socket": GATE_SOCKET,
        "worlds_map": WORLDS_MAP,
        "stalled_map": STALLED_MAP,
        "blocks_map": BLOCKS_MAP,
        "slots_map": SLOTS_MAP,
        "slots": SLOTS,
        "port": SHARD_PORT,
        "health_port": HEALTH_PORT,
        "services": " ".join(api.lstrip("/") for api in routed_apis(options)),
        "find_instance": _indented(_instance_rules(world, routing, options)),
        "cors": _indented(_cors_rules(routing)),
        "limits": _indented(_limit_rules(options)),
        "player_rate": options.gate.player_rate,
        "max_bytes": options.gate.max_request_bytes,
        "max_compressed_bytes": options.gate.max_compressed_bytes,
        "connections": options.gate.max_connections,
        "all_connections": options.gate.max_connections + _PROBE_CONNECTIONS,
        "requests": options.gate.hold_requests,
        "seconds": options.gate.hold_seconds,
    }
    empty_maps = {Path(path).name: "\n" for path in GATE_MAPS}
    return {name: template.substitute(values) for name, template in _templates().items()} | empty_maps


def _limit_rules(options: ManifestOptions) -> list[str]:
    """A body whose length is not given is counted later, as it passes."""
    gate = options.gate
    rules = []
    if gate.player_rate:
        login = _TOKEN if options.auth_mode == "argus" else _DEV_LOGIN
        rules += [
            f'http-request set-var-fmt(req.login) "{login}"',
            # The debug service has no players.
            "http-request track-sc2 var(req.login),sha1 table rates if { var(txn.service) -m end CardinalService }",
            f"http-request use-service lua.too_many if {{ sc2_gpc0_rate ge {gate.player_rate} }}",
            "http-request sc-inc-gpc0(2)",
        ]
    if gate.max_request_bytes:
        is_too_large = f"{{ req.hdr_val(content-length) gt {gate.max_request_bytes} }}"
        rules.append(f"http-request use-service lua.too_large if {is_too_large}")
    return rules


def _instance_rules(world: World, routing: Routing, options: ManifestOptions) -> list[str]:
    """The rules that find which instance a request is for, in its path or in its host."""
    set_instance = "http-request set-var(txn.instance)"
    if not routing.has_host_per_instance:
        return [
            f"{set_instance} path,field(-3,/)",
            # Traefik keeps the path in this header when an instance's own route strips it.
            f"{set_instance} req.fhdr(x-replaced-path),field(-3,/) if {{ path_beg /worldengine. }}",
        ]
    host = str(routing.host_for(organization=world.organization, project=world.project, region=options.region))
    before, _, after = host.partition("{instance}")
    after = after.replace("{instance}", ".*")
    return [f"{set_instance} 'req.hdr(host),field(1,:),lower,regsub(^{before},),regsub({after}$,)'"]


def _cors_rules(routing: Routing) -> list[str]:
    """The gate's own refusals get the headers too, or a browser would hide `unavailable` from the page."""
    if not routing.cors:
        return []
    rules = []
    for origin in routing.cors.origins:
        is_allowed = f"{{ req.fhdr(origin) -m reg '^{_origin_pattern(origin)}$' }}"
        rules.append(f"http-request set-var(txn.origin) req.fhdr(origin) if {is_allowed}")
    rules.append("http-request return status 204 if METH_OPTIONS")
    rules.append("http-after-response add-header vary origin")
    granted = {
        "allow-origin": "%[var(txn.origin)]",
        "allow-methods": "GET,POST",
        "allow-headers": ",".join(dict.fromkeys([*_CONNECT_HEADERS, *routing.cors.headers])),
        "expose-headers": "grpc-status,grpc-message,grpc-status-details-bin,connect-content-encoding",
        "max-age": "7200",
    }
    for name, value in granted.items():
        rules.append(f"http-after-response set-header access-control-{name} {value} if {{ var(txn.origin) -m found }}")
    return rules


def _origin_pattern(origin: str) -> str:
    if origin == "*":
        return ".+"
    return origin.replace(".", "[.]").replace("*[.]", "[a-z0-9.-]+[.]")


def _indented(rules: list[str]) -> str:
    return "\n".join(f"  {rule}" for rule in rules)


@cache
def _templates() -> dict[str, Template]:
    return {path.name: Template(path.read_text(encoding="utf-8")) for path in sorted(_TEMPLATES.iterdir())}
