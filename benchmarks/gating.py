"""What the gate costs a request, by wrk, against the route that goes straight to the shard."""

import json
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from measuring import print_row

from support.players import API, LOGIN
from support.sandbox import Sandbox
from support.stacks import Game, Stack
from support.waiting import eventually
from worldstack.keeper.formats.paths import CODE

_INSTANCES, _RUNS = 1000, 3
_SCRIPT = """
local requests, sent = {}, 0
init = function()
  for line in io.lines("PATHS") do requests[#requests + 1] = wrk.format("POST", line, nil, [[BODY]]) end
end
request = function() sent = sent + 1; return requests[sent % #requests + 1] end
done = function(summary, latency)
  local faults = summary.errors.status + summary.errors.timeout + summary.errors.read
  print(latency:percentile(50) / 1000, summary.requests / summary.duration * 1e6, faults)
end
"""
# Two cores cannot run a thousand shards. So a thousand keepers' announcements all give the address of the one.
_ANNOUNCE = f"""
import glob, os, select, sys, time
sys.path += glob.glob("{CODE}/*.pyz")
from worldstack.keeper.formats.subjects import HEARTBEAT_SECONDS, Subjects
from worldstack.keeper.store.nats_connection import Connection
nats, subjects = Connection(os.environ), Subjects(os.environ)
world = dict(address=os.environ["POD_IP"], deployment=subjects.deployment(), epoch=1, is_open=True, at=0)
while True:
    for number in range({_INSTANCES}):
        nats.publish(subjects.worlds, dict(world, instance=f"zone-{{number}}"))
    if select.select([sys.stdin], [], [], HEARTBEAT_SECONDS)[0]:
        break
"""


class _Figures(NamedTuple):
    median_milliseconds: float
    requests_per_second: float


def gate(sandbox: Sandbox, folder: Path) -> None:
    ours, direct = _deploy(sandbox, folder, "gated", "true"), _deploy(sandbox, folder, "direct", "false")
    _compare("one instance", ours, direct, ["game"])
    pod = ours.pods()["game"]["metadata"]["name"]
    command = ["kubectl", "-n", ours.namespace, "exec", "-i", pod, "-c", "keeper", "--", "python3", "-c", _ANNOUNCE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=sandbox.env):
        eventually(lambda: ours.player(f"zone-{_INSTANCES - 1}").status("DebugService/GetState") == 200)
        _compare(f"{_INSTANCES:,} instances", ours, direct, [f"zone-{number}" for number in range(_INSTANCES)])
    sandbox.kubectl("delete", "namespace", ours.namespace, direct.namespace)


def _deploy(sandbox: Sandbox, folder: Path, game: str, has_gate: str) -> Stack:
    stack = Game(sandbox, folder / game, game).new_stack("bench", tier=f"gate = {has_gate}\nsnapshots.rate = 1000000")
    stack.apply()
    stack.player().join("ada")
    return stack


def _compare(name: str, ours: Stack, direct: Stack, instances: list[str]) -> None:
    def medians(connections: int, figure: Callable[[_Figures], float]) -> tuple[float, float]:
        gated, straight = [], []
        for _ in range(_RUNS):
            gated.append(figure(_wrk(ours, instances, connections)))
            straight.append(figure(_wrk(direct, ["game"], connections)))
        return statistics.median(gated), statistics.median(straight)

    gated, straight = medians(1, lambda figures: figures.median_milliseconds)
    print_row(f"{name}: median latency", f"{gated:.2f} ms", f"{straight:.2f} ms", f"{gated / straight:.2f}")
    gated, straight = medians(32, lambda figures: figures.requests_per_second)
    print_row(f"{name}: throughput", f"{gated:,.0f}/s", f"{straight:,.0f}/s", f"{gated / straight:.2f}")


def _wrk(stack: Stack, instances: list[str], connections: int) -> _Figures:
    """From inside the node, so that only the router stands before the gate."""
    player = stack.player()
    paths = stack.project.root / "paths"
    script = stack.project.root / "wrk.lua"
    paths.write_text("".join(f"{stack.player(each).url.path}{API}CardinalService/SendCommand\n" for each in instances))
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
