"""A Pulumi project for one run, with a stack config that is in no commit and no checkout."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from worldstack.field_paths import value_at
from worldstack.files import read_yaml
from worldstack.inputs.project import Project
from worldstack.inputs.stack import STACK_KEY
from worldstack.k8s.objects.common import present
from worldstack.yaml_text import to_yaml


@contextmanager
def project_with(
    project: Project, stack: str, config: Mapping[str, Any] | None, keyed_like: str | None = None
) -> Iterator[Project]:
    """It runs `project`'s program in `project`'s folder, but parallel jobs share no file that Pulumi writes.

    `keyed_like` is a stack whose passphrase salt to share, which lets one derived key open them all.
    """
    with tempfile.TemporaryDirectory(prefix="worldstack-") as folder:
        root, settings = Path(folder).resolve(), read_yaml(project.root / "Pulumi.yaml")
        settings |= {
            # Without its virtualenv it runs on this Python, whose version was checked against requirements.txt.
            "runtime": "python",
            "main": str(project.root / settings.get("main", "")),
            "stackConfigDir": ".",
            "backend": present(url=backend_url(project)),
        }
        (root / "Pulumi.yaml").write_text(to_yaml([present(**settings)]))
        scratch = Project(root, project.name, root)
        model = read_yaml(project.stack_file(keyed_like)) if keyed_like in project.stack_names else {}
        keys = {key: model[key] for key in ("encryptionsalt", "secretsprovider", "encryptedkey") if key in model}
        scratch.stack_file(stack).write_text(to_yaml([keys | {"config": {STACK_KEY: config} if config else {}}]))
        yield scratch


def backend_url(project: Project) -> str | None:
    """The one that Pulumi.yaml names, if any, in a form that holds from every folder."""
    url: str | None = value_at(read_yaml(project.root / "Pulumi.yaml"), ("backend", "url"))
    if url and url.startswith("file://"):
        return f"file://{project.root / Path(url.removeprefix('file://')).expanduser()}"
    return url
