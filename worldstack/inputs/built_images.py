"""Which images `worldstack build` has made for a stack.

They are noted outside Git, so that plain `pulumi up` deploys them and no build changes a committed file.
"""

import json
from collections.abc import Mapping
from pathlib import Path

from worldstack.errors import WorldstackError
from worldstack.inputs.project import Project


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
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(images, indent=2) + "\n")
    draft.replace(path)


def _file(project: Project, stack: str) -> Path:
    return project.root / ".worldstack" / f"{stack}.images.json"
