"""Running programs. Each command and its output go to the log, which pytest shows when a test fails."""

import logging
import os
import shlex
import subprocess
import tempfile
from contextlib import contextmanager

from support.waiting import eventually

_LOG = logging.getLogger("commands")
_LOG.setLevel(logging.INFO)
_LONGEST_OUTPUT = 6000
_BUILD_PATIENCE = 600
"""A command may have a sandbox to start or a game to compile before it says anything."""


def run_command(command, timeout, stderr=subprocess.STDOUT, **options):
    """Returns the CompletedProcess."""
    command = [str(word) for word in command]
    options |= {"stdout": subprocess.PIPE, "stderr": stderr, "text": True}
    try:
        done = subprocess.run(command, timeout=timeout, **options)
    except subprocess.TimeoutExpired as late:
        printed = (late.stdout or b"") + (late.stderr or b"")
        _log(command, "timed out", printed.decode(errors="replace"))
        raise
    _log(command, f"exit status {done.returncode}", done.stdout + (done.stderr or ""))
    return done


class Background(subprocess.Popen):
    """A command whose output goes to a file, so that it never waits for a reader and none of it is lost."""

    def __init__(self, command, output, **options):
        super().__init__(command, stdout=output, stderr=output, **options)
        self._output = output
        self._read_up_to = 0

    def output(self):
        descriptor = self._output.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def await_line(self, text):
        """Returns the next whole line that has the text. Fails at once if the command has ended without one."""

        def has_said_or_ended():
            return self.poll() is not None or self._next_line_with(text)

        eventually(has_said_or_ended, interval=0.05, patience=_BUILD_PATIENCE)
        found = self._next_line_with(text)
        assert found, f'It ended with exit status {self.returncode}, and never said "{text}":\n{self.output()}'
        number, line = found
        self._read_up_to = number + 1
        return line

    def _next_line_with(self, text):
        lines = self.output().split("\n")[:-1]
        for number in range(self._read_up_to, len(lines)):
            if text in lines[number]:
                return number, lines[number]
        return None


@contextmanager
def in_background(command, **options):
    """Runs a server or any other command for the length of the block, and then kills it."""
    command = [str(word) for word in command]
    with tempfile.TemporaryFile() as output, Background(command, output, **options) as process:
        try:
            yield process
        finally:
            outcome = "still running" if process.poll() is None else f"exit status {process.returncode}"
            process.kill()
            _log(command, outcome, process.output())


def _log(command, outcome, output):
    if len(output) > _LONGEST_OUTPUT:
        half = _LONGEST_OUTPUT // 2
        output = f"{output[:half]}\n[...]\n{output[-half:]}"
    _LOG.info("$ %.300s  # %s\n%s", shlex.join(command), outcome, output)
