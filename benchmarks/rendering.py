"""`worldstack render` against Helm, and how soon a command starts, against release 0.2.0."""

from functools import partial
from pathlib import Path

from measuring import SIZES, compare, cost, pools, with_helm

from support import RELEASE_0_2_0
from support.projects import ScratchProject
from support.releases import as_released, without_later_keys
from support.sandbox import Sandbox


def render(sandbox: Sandbox, folder: Path) -> None:
    for size in SIZES:
        ours = partial(cost, sandbox, _project(folder / str(size), size), "worldstack", "render", "bench")
        compare(f"`render`, {size:,} instances", ours, partial(with_helm, sandbox, size, "template"), runs=5)


def startup(sandbox: Sandbox, folder: Path) -> None:
    root = _project(folder / "project", 1)
    old = as_released(sandbox, RELEASE_0_2_0, folder / "release")
    for words in ("--version", "render bench"):
        command = partial(cost, sandbox, root, "worldstack", *words.split())
        compare(f"`{words}`", command, partial(command, **old), runs=9)


def _project(root: Path, size: int) -> Path:
    project = ScratchProject(root)
    without_later_keys(project)
    project.write("world.toml", f'organization = "studio"\nproject = "bench"\n{pools(size)}')
    project.configure("bench", tier="staging", tag="1")
    return root
