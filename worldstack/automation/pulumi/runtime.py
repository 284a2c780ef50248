"""For the running program: what it requires of Pulumi, and what it exchanges with the command that started it."""

import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pulumi
from pydantic import BaseModel

from worldstack.errors import WorldstackError

OLDEST_CLI = "3.238.0"
"""The first in which a hook that fails after a step fails the run."""
PROVIDER = "4.25.0"
WRONG_CLI = f"worldstack needs Pulumi {OLDEST_CLI} or a later 3.x: see https://www.pulumi.com/docs/install/"

WITHOUT_INSTANCES = "WORLDSTACK_FOUNDATION_ONLY"
"""Set by `worldstack up`, to have a stack with no record deploy all but its instances, and write none."""
FINDINGS_FILE = "WORLDSTACK_FINDINGS_FILE"
"""Set by a preview, which reads `Findings` from that file. Pulumi's own messages are only text."""


CONFIGS_FILE = "WORLDSTACK_CONFIGS_FILE"
"""Has `Project.configs` as JSON, for a run with a config that is in no file."""
RETURNS_TO = "WORLDSTACK_RETURNS_TO"
"""Set by a rollback, to the number of the release."""


class Findings(BaseModel):
    losses: list[str]
    unchecked: list[str]
    warnings: list[str]
    migration: str | None = None
    """The Job that would run."""
    reads_given_configs: bool = False


def given_configs() -> dict[str, Any]:
    return dict(json.loads(Path(os.environ[CONFIGS_FILE]).read_bytes())) if CONFIGS_FILE in os.environ else {}


@contextmanager
def findings_requested() -> Iterator[Findings | None]:
    if not (path := os.environ.get(FINDINGS_FILE)):
        yield None
        return
    findings = Findings(losses=[], unchecked=[], warnings=[], reads_given_configs=True)
    try:
        yield findings
    finally:
        Path(path).write_text(findings.model_dump_json(), encoding="utf-8")


def require_supported_cli() -> None:
    try:
        pulumi.require_pulumi_version(f">={OLDEST_CLI} <4.0.0")
    except Exception as error:  # noqa: BLE001 The SDK raises no narrower kind.
        raise WorldstackError(f"{WRONG_CLI} ({error})") from None


def require_supported_provider() -> None:
    """From 4.29 it creates objects in another way, and our seeding and conflicts lean on how it applies them."""
    if (installed := version("pulumi-kubernetes")) != PROVIDER:
        raise WorldstackError(
            f"worldstack needs pulumi-kubernetes {PROVIDER}, and {installed} is installed. "
            f"Put pulumi-kubernetes=={PROVIDER} in requirements.txt, and run `pulumi install`."
        )


def stop_quietly() -> None:
    """After a failed step Pulumi interrupts a program that is still waiting, which would print a traceback."""
    if any(word.endswith("pulumi-language-python-exec") for word in sys.orig_argv):  # Not an inline program, or mocks.
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def refuse_force() -> None:
    if os.environ.get("PULUMI_K8S_ENABLE_PATCH_FORCE") == "true":
        raise WorldstackError(
            "PULUMI_K8S_ENABLE_PATCH_FORCE would overwrite other writers' changes in silence. Unset it."
        )


def is_secret_config(key: str) -> bool:
    """Also if only a part of it is, which `pulumi.Config` would hand over as plain text."""
    return pulumi.runtime.config.is_config_secret(key)
