"""What the gate costs a request, by wrk, beside the gate of 0.2.0 and beside a route straight to the shard."""

import json
import statistics
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from measuring import print_row

from support import RELEASE_0_2_0
from support.players import API, LOGIN
from support.releases import as_released
from support.sandbox import Sandbox
from support.stacks import Game, Stack
from support.waiting import eventually
from worldstack.k8s.objects.common import INSTANCE_LABEL, PROJECT_LABEL
from worldstack.keeper.formats.paths import CLUSTER
from worldstack.keeper.formats.subjects import HEARTBEAT_SECONDS

_INSTANCES, _RUNS = 1000, 5
_PLAYERS = 1000
"""So that none of them is near the gate's limit."""
_SCRIPT = """
local requests, sent = {}, 0
init = function()
  for line in io.lines("PATHS") do
    wrk.headers["X-Email"] = "player" .. #requests .. "@example.com"
    requests[#requests + 1] = wrk.format("POST", line, nil, [[BODY]])
  end
end
request = function() sent = sent + 1; return requests[sent % #requests + 1] end
done = function(summary, latency)
  local faults = summary.errors.status + summary.errors.timeout + summary.errors.read
  print(latency:percentile(50) / 1000, summary.requests / summary.duration * 1e6, faults)
end
"""
# Two cores cannot run a thousand shards. So a thousand keepers' announcements all give the address of the one.
_ANNOUNCE = f"""
import hashlib, json, os, select, socket, sys
namespace, project = os.environ["POD_NAMESPACE"], os.environ["CARDINAL_PROJECT"]
cluster = hashlib.sha256(open("{CLUSTER}/ca.crt", "rb").read()).hexdigest()[:8]
subject = "us-west1.world.studio." + project + "._worldstack." + namespace + ".worlds"
world = dict(address=os.environ["POD_IP"], epoch=1, is_open=True, at=0)
world["deployment"] = "namespace " + namespace + " of cluster " + cluster
while True:
    with socket.create_connection(("nats.platform", 4222)) as nats:
        nats.sendall(b'CONNECT {{"verbose":false}}\\r\\n')
        for number in range({_INSTANCES}):
            text = json.dumps(dict(world, instance="zone-" + str(number))).encode()
            nats.sendall(b"PUB %s %d\\r\\n%s\\r\\n" % (subject.encode(), len(text), text))
        if select.select([sys.stdin], [], [], {HEARTBEAT_SECONDS})[0]:
            break
"""


class _Figures(NamedTuple):
    median_milliseconds: float
    requests_per_second: float


def gate(sandbox: Sandbox, folder: Path) -> None:
    ours = _deploy(sandbox, folder, "gated", "true")
    released = _deploy(sandbox, folder, "earlier", "true", RELEASE_0_2_0)
    direct = _deploy(sandbox, folder, "direct", "false")
    _compare("one instance, beside no gate", partial(_wrk, ours, ["game"]), partial(_wrk, direct, ["game"]))
    _compare("one instance, beside 0.2.0", partial(_wrk, ours, ["game"]), partial(_wrk, released, ["game"]))
    zones = [f"zone-{number}" for number in range(_INSTANCES)]
    with _many_instances(ours, zones), _many_instances(released, zones):
        name = f"{_INSTANCES:,} instances, beside 0.2.0"
        _compare(name, partial(_wrk, ours, zones), partial(_wrk, released, zones))
    sandbox.kubectl("delete", "namespace", ours.namespace, released.namespace, direct.namespace)


def _deploy(sandbox: Sandbox, folder: Path, game: str, has_gate: str, release: Path | None = None) -> Stack:
    stack = Game(sandbox, folder / game, game).new_stack("bench", tier=f"gate = {has_gate}\nsnapshots.rate = 1000000")
    if release:
        stack.base.pop("rehearsal")
        stack.configure()
        stack.up(env=as_released(sandbox, release, folder / "release"))
    else:
        stack.apply()
    stack.player().join("ada")
    return stack


@contextmanager
def _many_instances(stack: Stack, names: list[str]) -> Iterator[None]:
    pod = stack.pods()["game"]
    stack.sandbox.apply(*(_endpoints(stack, name, pod["status"]["podIP"]) for name in names))
    command = ["kubectl", "-n", stack.namespace, "exec", "-i", pod["metadata"]["name"], "-c", "keeper", "--"]
    with subprocess.Popen([*command, "python3", "-c", _ANNOUNCE], stdin=subprocess.PIPE, env=stack.sandbox.env):
        eventually(lambda: stack.player(names[-1]).status("DebugService/GetState") == 200)
        yield


def _endpoints(stack: Stack, instance: str, address: str) -> dict[str, object]:
    """The gate believes only an address that Kubernetes lists."""
    labels = {PROJECT_LABEL: stack.game, INSTANCE_LABEL: instance}
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": instance, "namespace": stack.namespace, "labels": labels},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [address]}],
    }


def _compare(name: str, ours: Callable[[int], _Figures], baseline: Callable[[int], _Figures]) -> None:
    """Each is given the number of connections."""

    def medians(connections: int, figure: Callable[[_Figures], float]) -> tuple[float, float]:
        pairs = [(figure(ours(connections)), figure(baseline(connections))) for _ in range(_RUNS)]
        return statistics.median(each[0] for each in pairs), statistics.median(each[1] for each in pairs)

    own, other = medians(1, lambda figures: figures.median_milliseconds)
    print_row(f"{name}: median latency", f"{own:.2f} ms", f"{other:.2f} ms", f"{own / other:.2f}")
    own, other = medians(32, lambda figures: figures.requests_per_second)
    print_row(f"{name}: throughput", f"{own:,.0f}/s", f"{other:,.0f}/s", f"{own / other:.2f}")


def _wrk(stack: Stack, instances: list[str], connections: int) -> _Figures:
    """From inside the node, so that only the router stands before the gate."""
    player = stack.player()
    paths = stack.project.root / "paths"
    script = stack.project.root / "wrk.lua"
    of_players = islice(cycle(instances), _PLAYERS)
    paths.write_text("".join(f"{stack.player(each).url.path}{API}CardinalService/SendCommand\n" for each in of_players))
    command = {"name": "build", "persona": {"id": "dev"}, "payload": "CgEw", "address": player.address}
    script.write_text(_SCRIPT.replace("PATHS", str(paths)).replace("BODY", json.dumps({"command": command})))
    headers = LOGIN | {"Host": player.url.hostname, "Content-Type": "application/json"}
    wrk = [
        "wrk",
        "-t1",
        f"-c{connections}",
        "-d4s",
        f"-s{script}",
        *(f"-H{key}: {value}" for key, value in headers.items()),
    ]
    printed = stack.sandbox.run(*stack.sandbox.inside, *wrk, "http://127.0.0.1")
    *figures, faults = map(float, printed.split()[-3:])
    assert not faults, printed
    return _Figures(*figures)
