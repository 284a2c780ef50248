"""Measures each row beside its baseline, on a sandbox of its own. Run it after `eval "$(./dev env)"`."""

import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import ROOT
from support.players import Player
from support.projects import ONE_SHARD, ScratchProject
from support.sandbox import Sandbox, free_ports

RUNS = 5


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def compare(name: str, ours: Callable[[], object], baseline: Callable[[], object]) -> None:
    """Taking turns, so that both meet the same machine."""
    pairs = [(seconds(ours), seconds(baseline)) for _ in range(RUNS)]
    own, other = map(statistics.median, zip(*pairs, strict=True))
    print(f"{name}: {own:.2f} s, baseline {other:.2f} s, ratio {own / other:.2f}", flush=True)


def first_game(sandbox: Sandbox, folder: Path) -> None:
    project = ScratchProject(folder)
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copy(ROOT / "stacks/Pulumi.local.yaml", folder / "stacks")
    player = Player(f"http://localhost:{sandbox.web_port}/arena/game", "arena", "game", "example")

    def up() -> None:
        sandbox.run(ROOT / "dev", "up", env={"WORLDSTACK_PROJECT": str(project.root)})
        player.join("ada")

    print(f"./dev up, from no cluster to an answering game: {seconds(up):.0f} s", flush=True)
    sandbox.control("down")
    print(f"./dev up, after ./dev down: {seconds(up):.0f} s", flush=True)
    sandbox.kubectl("delete", "namespace", "arena-local")


def diff(sandbox: Sandbox, folder: Path) -> None:
    project = ScratchProject(folder)
    project.write("world.toml", ONE_SHARD.format(project="bench") + "pool_size = 100")
    project.add_tiers('[bench]\nextends = "staging"\ncontext = "sandbox"\npods.node_selector = { nowhere = "true" }')
    project.configure("bench", tier="bench", tag="1")
    project.write("objects.yaml", sandbox.run("worldstack", "render", "bench", cwd=folder))
    flags = ["--server-side", "--field-manager=worldstack", "--filename=objects.yaml"]
    sandbox.kubectl("apply", *flags, cwd=folder)
    compare(
        "diff of 100 instances, against kubectl diff --server-side",
        lambda: sandbox.run("worldstack", "diff", "bench", cwd=folder),
        lambda: sandbox.kubectl("diff", *flags, cwd=folder),
    )


def main() -> None:
    os.environ.setdefault("WORLDSTACK_CACHE", str(Path(os.environ["PULUMI_HOME"]).parent))
    with tempfile.TemporaryDirectory(prefix="worldstack-") as scratch:
        sandbox = Sandbox(Path(scratch, "sandbox"), free_ports(3), with_crds=False)
        try:
            for benchmark in (first_game, diff):
                benchmark(sandbox, Path(scratch, benchmark.__name__))
        finally:
            sandbox.control("down")


if __name__ == "__main__":
    main()
