"""What a command and the Pulumi program that it starts tell each other.

The command writes its request to a file, and names that in one variable. The program answers in Pulumi's log, with a
label on each message. Under plain `pulumi up` there is no request, and messages have no label.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple

from worldstack import __version__
from worldstack.errors import WorldstackError
from worldstack.field_paths import value_at
from worldstack.files import read_yaml
from worldstack.inputs.request import Request
from worldstack.planning.target import Target

OTHER_PROGRAM = (
    f"The project's program did not answer as worldstack {__version__} does. If the project's virtualenv has another "
    "version, run `pulumi install`. If the program does not run `worldstack.components.program`, use `pulumi` itself."
)
_REQUEST_FILE = "WORLDSTACK_REQUEST_FILE"


class Label(Enum):
    """These are no words, since Pulumi blanks out any text in its log that equals one of the stack's secrets."""

    RECEIVED = "[[R]] "
    PROGRESS = "[[P]] "
    LOSS = "[[L]] "
    UNCHECKED = "[[U]] "
    MIGRATION = "[[M]] "
    MAY_HIDE_A_LOSS = "[[H]] "
    NEEDS_ALL = "[[A]] "


class Received(NamedTuple):
    request: Request
    config: dict[str, Any] | None
    """A stack config to use in place of the one in the stack's file."""


@contextmanager
def sending(target: Target) -> Iterator[dict[str, str]]:
    """Gives the variables to start Pulumi with."""
    content = {
        "version": __version__,
        "request": target.request.model_dump(mode="json", exclude_unset=True),
        "config": target.project.configs.get(target.stack),
    }
    with tempfile.TemporaryDirectory(prefix="worldstack-") as folder:
        path = Path(folder, "request.json")
        path.write_text(json.dumps(content))
        yield {_REQUEST_FILE: str(path)}


def is_driven_by_command() -> bool:
    return _REQUEST_FILE in os.environ


def receive() -> Received:
    if not is_driven_by_command():
        return Received(Request(), None)
    content = json.loads(Path(os.environ[_REQUEST_FILE]).read_bytes())
    _require_same_version(command=content["version"], program=__version__)
    return Received(Request.model_validate(content["request"]), content["config"])


def _require_same_version(command: str, program: str) -> None:
    if command != program:
        raise WorldstackError(
            f"The command is worldstack {command}, and the project's program runs on {program}. "
            "Install the same version for both: `pulumi install` updates the project's virtualenv."
        )


def require_same_version_in_virtualenv(root: Path) -> None:
    """A release that knows no requests would deploy without a word, so its version is read before Pulumi starts."""
    virtualenv = value_at(read_yaml(root / "Pulumi.yaml"), ("runtime", "options", "virtualenv"))
    if not isinstance(virtualenv, str):
        return
    folders = [str(folder) for folder in (root / virtualenv).glob("lib/*/site-packages")]
    for installed in distributions(name="worldstack", path=folders):
        _require_same_version(command=__version__, program=installed.version)


def labelled(label: Label, text: str) -> str:
    return label.value + text


def split_label(message: str) -> tuple[Label | None, str]:
    for label in Label:
        if message.startswith(label.value):
            return label, message.removeprefix(label.value)
    return None, message
