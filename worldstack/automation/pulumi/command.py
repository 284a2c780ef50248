"""Pulumi's command line, where the Automation API's own use of it would do harm."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from typing import Any

from pulumi import automation as auto
from pulumi.automation.errors import InvalidVersionError, create_command_error
from semver import VersionInfo

from worldstack.automation.pulumi.file_backend import is_attributes_error, remove_empty_attributes
from worldstack.automation.pulumi.runtime import OLDEST_CLI, WRONG_CLI
from worldstack.errors import WorldstackError

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# A shell script that waits for its input to end, which happens if we are killed. It then reads Pulumi's output, or
# Pulumi would die of a broken pipe and leave its plugins running. It asks Pulumi to save its state, drop its lock and
# stop. After a minute it asks it to stop at once, and ten seconds later it kills it.
_WATCHDOG = """read -r _
cat "/dev/fd/$2" & cat "/dev/fd/$3" &
for second in $(seq 0 70); do
  case $second in 0 | 60) signal=INT ;; 70) signal=KILL ;; *) signal=0 ;; esac
  kill -$signal "$1" || break
  sleep 1
done"""


class Pulumi(auto.PulumiCommand):
    """Passes each request to stop on to Pulumi exactly once, and waits while it saves its state and drops its lock.

    The SDK's own would abandon it at a Ctrl-C, and in CI, where only we get the signal, would not tell it at all.
    """

    def run(
        self, args: list[str], cwd: str, additional_env: Mapping[str, str], on_output: Any = None, on_error: Any = None
    ) -> auto.CommandResult:
        env = {**os.environ, **additional_env, "PULUMI_AUTOMATION_API": "true"}
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [self.command, "--non-interactive", *args]
        process = subprocess.Popen(command, cwd=cwd, env=env, encoding="utf-8", process_group=0, **pipes)
        with _watched(process), _on_stop(lambda: process.send_signal(signal.SIGINT)) as stops:
            stdout, stderr = process.communicate()
        if stops:
            raise KeyboardInterrupt
        result = auto.CommandResult(stdout=stdout, stderr=stderr, code=process.returncode)
        if result.code:
            raise create_command_error(result)
        return result


@contextmanager
def _watched(process: "subprocess.Popen[str]") -> Iterator[None]:
    outputs = [each.fileno() for each in (process.stdout, process.stderr) if each]
    command = ["sh", "-c", _WATCHDOG, "sh", *map(str, [process.pid, *outputs])]
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=outputs, process_group=0, **quiet) as watchdog:
        yield
        watchdog.kill()


@contextmanager
def _on_stop(pass_on: Callable[[], None]) -> Iterator[list[int]]:
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        pass_on()
        with suppress(OSError):  # The terminal may be what has gone.
            print("Stopping once the steps under way are done. Again to stop at once.", file=sys.stderr)

    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in _STOP_SIGNALS if is_main}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Workspace(auto.LocalWorkspace):
    """Leaves the user's selected stack alone, or a preview of production would aim their next `pulumi up` at it."""

    tags: Mapping[str, str] = MappingProxyType({})
    """Of the stack that was opened, at that time."""

    def create_stack(self, stack_name: str) -> None:
        provider = [f"--secrets-provider={self.secrets_provider}"] if self.secrets_provider else []
        self.printed_by("stack", "init", "--no-select", *provider, stack_name)

    def select_stack(self, stack_name: str) -> None:
        self.tags = self.list_tags(stack_name)  # Fails if there is no such stack.

    def stack_outputs(self, stack_name: str) -> auto.OutputMap:
        """The SDK reads the state a second time, to tell which are secret."""
        shown = self.printed_by("stack", "output", "--json", "--show-secrets", f"--stack={stack_name}")
        return {name: auto.OutputValue(value, secret=True) for name, value in json.loads(shown).items()}

    def is_self_managed(self) -> bool:
        """Whether the backend is any other than Pulumi Cloud."""
        return not json.loads(self.printed_by("whoami", "--json"))["url"].startswith(("https://", "http://"))

    def printed_by(self, *words: str) -> str:
        return self._run_pulumi_cmd_sync(list(words)).stdout

    def _run_pulumi_cmd_sync(self, args: list[str], on_output: Any = None, on_error: Any = None) -> auto.CommandResult:
        """Every stack is opened through here before it is run, so this is where a killed run's damage shows."""
        run = super()._run_pulumi_cmd_sync
        try:
            return run(args, on_output, on_error)
        except auto.CommandError as error:
            if not is_attributes_error(error):
                raise
        backend_url = json.loads(run(["whoami", "--json"]).stdout)["url"]
        remove_empty_attributes(backend_url, Path(self.work_dir))
        return run(args, on_output, on_error)


class Stack(auto.Stack):
    workspace: Workspace

    def info(self, show_secrets: bool = True) -> Any:
        """The SDK ends each run by reading the stack's whole history, for a summary that we do not use."""
        return SimpleNamespace()


@cache
def pulumi_command() -> Pulumi:
    try:
        return Pulumi(version=VersionInfo.parse(OLDEST_CLI))
    except InvalidVersionError as error:
        raise WorldstackError(f"{WRONG_CLI} ({error})") from None
    except FileNotFoundError:
        raise WorldstackError("Pulumi is not installed: see https://www.pulumi.com/docs/install/") from None
