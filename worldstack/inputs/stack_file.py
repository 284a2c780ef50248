"""Reading a stack's file, Pulumi.<stack>.yaml."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from worldstack.errors import WorldstackError, refuse
from worldstack.files import read_yaml
from worldstack.inputs.project import Project
from worldstack.inputs.stack import SECRETS_KEY, STACK_KEY, StackConfig


@dataclass(frozen=True)
class StackFile:
    document: Any
    """The value of `worldstack:stack`, not yet validated."""
    secret_keys: list[str]
    """The keys of `worldstack:secrets`. Only Pulumi can read their values."""


def read_stack_file(project: Project, stack: str) -> StackFile:
    """A config that the project was given for this stack takes the place of the one in the file."""
    if stack in project.configs and not project.stack_file(stack).is_file():
        return StackFile(project.configs[stack], [])

    config = read_yaml(project.existing_stack_file(stack)).get("config")
    if not isinstance(config, dict):
        config = {}
    refuse(project.shown(project.stack_file(stack)), list(_stray_key_errors(config)))
    secrets = config.get(SECRETS_KEY)
    return StackFile(
        document=project.configs.get(stack, config.get(STACK_KEY)),
        secret_keys=list(secrets) if isinstance(secrets, dict) else [],
    )


def read_stack_config(path: Path) -> dict[str, Any]:
    """For `--stack-config`. The YAML or JSON may be the table itself, or a whole stack's file."""
    document = read_yaml(path)
    config = document.get("config")
    if isinstance(config, dict) and STACK_KEY in config:
        found = config[STACK_KEY]
    else:
        found = document.get(STACK_KEY, document)
    if not isinstance(found, dict) or "tier" not in found:
        raise WorldstackError(f"{path}: is not a stack config. It needs at least `tier: NAME`.")
    return found


def _stray_key_errors(config: dict[str, Any]) -> Iterator[str]:
    """Without --path, `pulumi config set` writes a key that looks right, and that nothing reads."""
    for key in config:
        namespace, _, name = str(key).rpartition(":")
        if namespace != "worldstack":
            continue
        if name in StackConfig.model_fields:
            meant = f"{STACK_KEY}.{name}"
        elif re.match(r"(stack|secrets)[.\[]", name):
            meant = key
        else:
            continue
        yield (
            f"{key}: is a key of its own, which nothing reads. Remove it, "
            f"and use --path: `pulumi config set --path {shlex.quote(meant)}`."
        )
