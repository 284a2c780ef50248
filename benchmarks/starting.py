"""From nothing to an answering game: on a laptop, and for a branch."""

import json
import shutil
import subprocess
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from measuring import Cost, compare, cost, row, timed

from support import ARENA, RELEASE_0_2_0, ROOT
from support.players import Player
from support.projects import ScratchProject
from support.releases import as_released, without_later_keys
from support.sandbox import Sandbox, free_ports
from support.servers import registry_server
from support.stacks import Stack
from support.studios import Studio
from support.waiting import eventually

_ESTATE = 50


def laptop(_: Sandbox, folder: Path) -> None:
    sandbox = Sandbox(folder / "s", free_ports(3), with_crds=False)
    project = ScratchProject(folder / "project")
    shutil.copytree(ROOT / "examples", project.root / "examples")
    shutil.copy(ROOT / "stacks/Pulumi.local.yaml", project.root / "stacks")

    def up() -> None:
        sandbox.run(ROOT / "dev", "up", env={"WORLDSTACK_PROJECT": str(project.root)})
        Player(f"http://localhost:{sandbox.web_port}/arena/game", "arena", "game", "example").join("ada")

    try:
        row("`./dev up`, from no cluster", timed(up))
    finally:
        sandbox.control("down")


def watch(sandbox: Sandbox, folder: Path) -> None:
    """From saving one line until the game answers with it, against release 0.2.0."""
    ours, old = (_arena(sandbox, folder / name) for name in ("current", "released"))
    old.env |= as_released(sandbox, RELEASE_0_2_0, folder / "release")

    def edit_and_play(stack: Stack, watching: Any) -> Cost:
        lobby = Player(f"http://{stack.game}.test:{sandbox.web_port}/arena/lobby", "arena", "lobby", "example")
        mark = str(time.time_ns())

        def plays_the_edit() -> bool:
            lobby.send_once("announce", "hello")
            return any(mark.encode() in each for each in lobby.values("message"))

        stack.project.replace("arena/shards/lobby/main.go", "[]byte(message", f'[]byte(message+"{mark}"')
        played = timed(lambda: eventually(plays_the_edit, interval=0.1))
        watching.await_line("Up to date")
        eventually(lambda: len(stack.get("pods", "--selector=worldstack.dev/instance=lobby")) == 1)
        return played

    with ExitStack() as running:
        edits = []
        for stack in (ours, old):
            watching = running.enter_context(stack.in_background("worldstack", "start", "local", "--watch"))
            watching.await_line("Watching")
            edits.append(partial(edit_and_play, stack, watching))
        compare("`start --watch`, from a saved line to playing it", *edits, runs=5)
    for stack in (ours, old):
        sandbox.clear(stack.namespace)


def _arena(sandbox: Sandbox, root: Path) -> Stack:
    project = ScratchProject(root)
    without_later_keys(project)
    shutil.copytree(ARENA, root / "arena")
    project.replace("Pulumi.yaml", "name: worldstack", f"name: {root.name}")
    stack = Stack(sandbox, project, root.name, "local")
    stack.change(tier="local", namespace=stack.namespace, host=f"{root.name}.test", world="arena/world.toml")
    stack.init()
    return stack


def environments(sandbox: Sandbox, folder: Path) -> None:
    folder.mkdir()
    with registry_server(folder / "registry") as registry:
        studio = Studio(sandbox, folder, "branches", registry, tier="environments.cap = 100")
        studio.push("game", studio.head)
        numbers = iter(range(1, _ESTATE))

        def up() -> None:
            number = next(numbers)
            studio.job("env", "up", f"--pr={number}", "--owner=ci")
            studio.player(f"pr-{number}").join("ada")

        compare("`env up`, from a branch to an answering game", lambda: timed(up))
    _copy_environment(studio, range(4, _ESTATE + 1))
    assert sum(each["health"] in ("healthy", "asleep") for each in studio.estate().values()) == _ESTATE
    compare(
        f"`env list`, {_ESTATE} environments",
        lambda: cost(sandbox, studio.project.root, "worldstack", "env", "list", **studio.env),
    )
    sandbox.kubectl("delete", "namespace", *(f"branches-{name}" for name in studio.namespaces()))


def _copy_environment(studio: Studio, numbers: range) -> None:
    """Two cores cannot run that many, so the rest are copies of one that is asleep: its state and its workloads."""
    studio.job("env", "sleep", "--pr=1")
    state = studio.run("pulumi", "stack", "export", "--stack=pr-1", "--show-secrets", stderr=subprocess.PIPE)
    resources = json.loads(state)["deployment"]["resources"]
    objects = [each["inputs"] for each in resources if each["type"].endswith((":Namespace", ":Deployment"))]
    saved = studio.folder / "state/.pulumi/stacks/branches/pr-1.json"
    for number in numbers:
        name = f"pr-{number}"
        saved.with_stem(name).write_text(saved.read_text().replace("pr-1", name))
        studio.sandbox.apply(*json.loads(json.dumps(objects).replace("pr-1", name)))
