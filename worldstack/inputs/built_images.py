"""Which images `worldstack build` has made for a stack.

They are noted outside Git, so that plain `pulumi up` deploys them and no build changes a committed file.
"""

import json
from collections.abc import Mapping
from pathlib import Path

from worldstack.errors import WorldstackError
from worldstack.inputs.project import Project
from worldstack.keeper.host import replacing


def read_built_images(project: Project, stack: str) -> dict[str, str]:
    path = _file(project, stack)
    if not path.exists():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError):
        raise WorldstackError(f"{path}: is damaged. Delete it, and run `worldstack build {stack}`.") from None


def write_built_images(project: Project, stack: str, images: Mapping[str, str]) -> None:
    path = _file(project, stack)
    path.parent.mkdir(exist_ok=True)
    (path.parent / ".gitignore").write_text("*\n")
    with replacing(path) as file:
        file.write(json.dumps(images, indent=2).encode() + b"\n")


def _file(project: Project, stack: str) -> Path:
    return project.root / ".worldstack" / f"{stack}.images.json"
