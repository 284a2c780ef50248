"""What the gate costs a request, by wrk, against the route that goes straight to the shard."""

import json
import statistics
import subprocess
from pathlib import Path

from support import ROOT
from support.platform import one_shard_project
from support.players import API, LOGIN, Player
from support.projects import ScratchProject
from support.sandbox import Sandbox, Stack, eventually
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


def gate(sandbox: Sandbox, folder: Path) -> None:
    ours, direct = _deploy(sandbox, folder, "gated", "true"), _deploy(sandbox, folder, "direct", "false")
    _compare("one instance", ours, direct, ["game"])
    pod = ours.pods()["game"]["metadata"]["name"]
    command = ["kubectl", "-n", ours.namespace, "exec", "-i", pod, "-c", "keeper", "--", "python3", "-c", _ANNOUNCE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=sandbox.env):
        eventually(lambda: _player(ours, f"zone-{_INSTANCES - 1}").status("DebugService/GetState") == 200)
        _compare(f"{_INSTANCES:,} instances", ours, direct, [f"zone-{number}" for number in range(_INSTANCES)])
    sandbox.kubectl("delete", "namespace", ours.namespace, direct.namespace)


def _deploy(sandbox: Sandbox, folder: Path, game: str, has_gate: str) -> Stack:
    one_shard_project(sandbox, project := ScratchProject(folder / game), game)
    project.add_tiers(f'[bench]\nextends = "base"\ngate = {has_gate}\nsnapshots.rate = 1000000')
    (stack := Stack(sandbox, project, "bench", f"{game}-bench", tier="bench", tag="v1")).apply()
    _player(stack, "game").join("ada")
    return stack


def _player(stack: Stack, instance: str) -> Player:
    game = stack.project.root.name
    return Player(f"http://{game}.bench.test:{stack.sandbox.web_port}/{game}/{instance}", game, "game")


def _compare(name: str, ours: Stack, direct: Stack, instances: list[str]) -> None:
    for what, connections, column, form in (("median latency", 1, 0, "{:.2f} ms"), ("throughput", 32, 1, "{:,.0f}/s")):
        rounds = [(_wrk(ours, instances, connections), _wrk(direct, ["game"], connections)) for _ in range(_RUNS)]
        gated, straight = (statistics.median(each[column] for each in side) for side in zip(*rounds, strict=True))
        print(
            f"| {name}: {what} | {form.format(gated)} | {form.format(straight)} | {gated / straight:.2f} |", flush=True
        )


def _wrk(stack: Stack, instances: list[str], connections: int) -> list[float]:
    """From inside the node, so that only the router stands before the gate."""
    player, paths, script = _player(stack, "game"), stack.project.root / "paths", stack.project.root / "wrk.lua"
    paths.write_text(
        "".join(f"{_player(stack, each).url.path}{API}CardinalService/SendCommand\n" for each in instances)
    )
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
    printed = stack.sandbox.run(ROOT / "sandbox/cluster.sh", "run", stack.sandbox.folder, *wrk, "http://127.0.0.1")
    *figures, faults = map(float, printed.split()[-3:])
    assert not faults, printed
    return figures
