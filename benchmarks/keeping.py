"""The keeper, against release 0.1.0's guard."""

import re
import time
from functools import partial
from pathlib import Path

from measuring import Cost, compare, cost, print_row, timed

from support import RELEASES
from support.releases import as_released, without_later_keys
from support.sandbox import Sandbox
from support.stacks import Game, Stack
from support.waiting import eventually


def keeper(sandbox: Sandbox, folder: Path) -> None:
    folder.mkdir()
    ours, old = _stack(sandbox, folder, "keeper"), _stack(sandbox, folder, "guard")
    old.env |= as_released(sandbox, RELEASES[0], folder / "release")
    for stack in (ours, old):
        stack.up()
        stack.player().join("ada")

    def run(command: str, stack: Stack) -> Cost:
        return cost(sandbox, stack.project.root, "worldstack", *command.split(), "bench", **stack.env)

    for command in ("status", "snapshot list"):
        compare(f"`{command}`", partial(run, command, ours), partial(run, command, old), runs=5)
    compare("a shard's boot", partial(_boot, ours), partial(_boot, old), runs=5)

    _print_memory(ours, "a small world")
    ours.player().send("build", "50000000")
    eventually(lambda: "50,000," in ours.worldstack("restart", "--yes") + ours.worldstack("snapshot list"))
    _print_memory(ours, "50 MB, after its boot")
    for _ in range(20):
        ours.worldstack("status")
    _print_memory(ours, "50 MB, after 20 more commands")
    sandbox.kubectl("delete", "namespace", ours.namespace, old.namespace)


def _stack(sandbox: Sandbox, folder: Path, game: str) -> Stack:
    stack = Game(sandbox, folder / game, game).new_stack("bench", tier="snapshots.rate = 100")
    without_later_keys(stack.project)
    return stack


def _boot(stack: Stack) -> Cost:
    """From asking for a pod to its first answer."""

    def start() -> None:
        stack.kubectl("scale", "deployment", "--all", "--replicas=1")
        while stack.player().status("DebugService/GetState") != 200:
            time.sleep(0.05)

    stack.kubectl("scale", "deployment", "--all", "--replicas=0")
    stack.kubectl("wait", "--for=delete", "pod", "--selector=worldstack.dev/instance")
    return timed(start)


def _print_memory(stack: Stack, when: str) -> None:
    pod = stack.pods()["game"]["metadata"]["name"]
    status = stack.kubectl("exec", pod, "--container=keeper", "--", "cat", "/proc/1/status")
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", status)
    print_row(f"the keeper's peak memory, {when}", f"{int(peak) * 1024 / 1e6:.0f} MB")
