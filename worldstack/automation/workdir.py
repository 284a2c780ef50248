"""A Pulumi project for one run, with a stack config that is in no commit and no checkout."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from worldstack.config.project import Project
from worldstack.config.stack import STACK_KEY
from worldstack.files import read_yaml
from worldstack.yaml_text import to_yaml


@contextmanager
def project_with(
    project: Project, stack: str, config: Mapping[str, Any] | None, keyed_like: str | None = None
) -> Iterator[Project]:
    """Links to everything in `project`, so paths resolve as there, and parallel jobs share no file that Pulumi writes.

    `keyed_like` is a stack whose passphrase salt to share, which lets one derived key open them all.
    """
    with tempfile.TemporaryDirectory(prefix="worldstack-") as folder:
        root = Path(folder).resolve()
        settings = read_yaml(project.root / "Pulumi.yaml")
        # Without its virtualenv it runs on this Python, whose version was checked against requirements.txt.
        (root / "Pulumi.yaml").write_text(to_yaml([settings | {"runtime": "python", "stackConfigDir": ".stacks"}]))
        (stacks := root / ".stacks").mkdir()
        (stacks / "tiers.toml").symlink_to(project.tiers_file)
        for path in project.root.iterdir():
            if not (root / path.name).exists() and path.suffix != ".lock":
                (root / path.name).symlink_to(path)
        scratch = Project(root, project.name, stacks)
        model = read_yaml(project.stack_file(keyed_like)) if keyed_like in project.stack_names else {}
        keys = {key: model[key] for key in ("encryptionsalt", "secretsprovider", "encryptedkey") if key in model}
        scratch.stack_file(stack).write_text(to_yaml([keys | {"config": {STACK_KEY: config} if config else {}}]))
        yield scratch
