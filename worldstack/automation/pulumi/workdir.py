"""A Pulumi project for one run of a stack that has no file in the checkout."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from worldstack.field_paths import value_at
from worldstack.files import read_yaml
from worldstack.inputs.project import Project
from worldstack.k8s.objects.common import present
from worldstack.yaml_text import to_yaml


@contextmanager
def scratch_project(project: Project, stack: str, keyed_like: str) -> Iterator[Project]:
    """It runs `project`'s program in `project`'s folder, but parallel jobs share no file that Pulumi writes.

    The stack shares the secrets key of the stack `keyed_like`, so that one derived key opens them all.
    """
    with tempfile.TemporaryDirectory(prefix="worldstack-") as folder:
        root = Path(folder).resolve()
        settings = read_yaml(project.root / "Pulumi.yaml")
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
        scratch.stack_file(stack).write_text(to_yaml([keys | {"config": {}}]))
        yield scratch


def backend_url(project: Project) -> str | None:
    """The backend that Pulumi.yaml names, if any, in a form that works from every folder."""
    url: str | None = value_at(read_yaml(project.root / "Pulumi.yaml"), ("backend", "url"))
    if url and url.startswith("file://"):
        return f"file://{project.root / Path(url.removeprefix('file://')).expanduser()}"
    return url
