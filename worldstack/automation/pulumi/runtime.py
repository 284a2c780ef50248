"""What the running program requires of Pulumi."""

import os
import signal
import sys
from importlib.metadata import version

import pulumi

from worldstack.errors import WorldstackError

OLDEST_CLI = "3.238.0"
"""The first in which a hook that fails after a step fails the run."""
PROVIDER = "4.25.0"
WRONG_CLI = f"worldstack needs Pulumi {OLDEST_CLI} or a later 3.x: see https://www.pulumi.com/docs/install/"


def require_supported_cli() -> None:
    try:
        pulumi.require_pulumi_version(f">={OLDEST_CLI} <4.0.0")
    except Exception as error:  # noqa: BLE001 The SDK raises no narrower kind.
        raise WorldstackError(f"{WRONG_CLI} ({error})") from None


def require_supported_provider() -> None:
    """From 4.29 the provider creates objects in another way, and our seeding and conflicts depend on how it does."""
    installed = version("pulumi-kubernetes")
    if installed != PROVIDER:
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
    """True also if only a part of it is secret. `pulumi.Config` would hand that part over as plain text."""
    return pulumi.runtime.config.is_config_secret(key)
