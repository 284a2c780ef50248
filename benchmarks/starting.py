"""From nothing to an answering game: on a laptop, and for a branch."""

import json
import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measuring import Cost, compare, cost, row, timed

from support import ARENA, RELEASES, ROOT
from support.players import Player
from support.projects import ScratchProject
from support.releases import as_released, without_later_keys
from support.sandbox import Sandbox, Stack, free_ports
from support.servers import registry_server
from support.studios import Studio

_ESTATE = 50


def laptop(_: Sandbox, folder: Path) -> None:
    sandbox, project = Sandbox(folder / "s", free_ports(3), with_crds=False), ScratchProject(folder / "project")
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
    """From one edited line to its pod being ready, against `start` of release 0.1.0."""
    ours, old = (_arena(sandbox, folder / name) for name in ("watched", "restarted"))
    old.env |= as_released(sandbox, RELEASES[0], folder / "release")
    old.worldstack("start")
    command, options = ["worldstack", "start", "local", "--watch"], {"stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ours.project.root, env=sandbox.env | ours.env, **options) as watching:

        def edited(stack: Stack, until: Callable[[], object]) -> Cost:
            with (stack.project.root / "arena/shards/lobby/main.go").open("a") as source:
                source.write(f"func init() {{ println({time.time_ns()}) }}\n")
            return timed(until)

        def said(text: str) -> None:
            assert any(text in line for line in watching.stderr)

        try:
            said("Watching")
            save, start = partial(said, "Up to date"), partial(old.worldstack, "start")
            compare("one edited line", partial(edited, ours, save), partial(edited, old, start))
        finally:
            watching.kill()
    for stack in (ours, old):
        sandbox.clear(stack.namespace)


def _arena(sandbox: Sandbox, root: Path) -> Stack:
    without_later_keys(project := ScratchProject(root))
    shutil.copytree(ARENA, root / "arena")
    place = {"namespace": root.name, "host": f"{root.name}.test", "world": "arena/world.toml"}
    project.write("Pulumi.yaml", (root / "Pulumi.yaml").read_text().replace("name: worldstack", f"name: {root.name}"))
    stack = Stack(sandbox, project, "local", root.name, tier="local")
    stack.base |= place
    stack.configure()
    stack.init()
    return stack


def environments(sandbox: Sandbox, folder: Path) -> None:
    folder.mkdir()
    with registry_server(folder / "registry") as registry:
        studio = Studio(sandbox, folder, "branches", registry, tier="environments.cap = 100")
        studio.push("game", studio.head)
        numbers = iter(range(1, _ESTATE))

        def up() -> None:
            studio.job("env", "up", f"--pr={(number := next(numbers))}", "--owner=ci")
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
    state = studio.run("pulumi", "stack", "export", "--stack=pr-1", "--show-secrets", stderr=-1)
    resources = json.loads(state)["deployment"]["resources"]
    objects = [each["inputs"] for each in resources if each["type"].endswith((":Namespace", ":Deployment"))]
    saved = studio.folder / "state/.pulumi/stacks/branches/pr-1.json"
    for number in numbers:
        name = f"pr-{number}"
        saved.with_stem(name).write_text(saved.read_text().replace("pr-1", name))
        studio.sandbox.apply(*json.loads(json.dumps(objects).replace("pr-1", name)))
