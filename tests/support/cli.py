"""Running `worldstack` in a process of its own, forked from one that has already done the imports.

Those are most of a short command's CPU. The packaging and README tests, and those that send signals, start it anew.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, "support.preloaded"])


def run_forked(command, env, timeout, stderr, cwd=".", **_):
    """As `subprocess.run` would, with no standard input."""
    with tempfile.TemporaryDirectory() as folder:
        printed = Path(folder, "stdout")
        errors = printed if stderr == subprocess.STDOUT else Path(folder, "stderr")
        (process := _forks.Process(target=_main, args=(command, env, cwd, printed, errors))).start()
        process.join(timeout)
        if process.exitcode is None:
            process.kill()
            raise subprocess.TimeoutExpired(command, timeout)
        return subprocess.CompletedProcess(
            command, process.exitcode, printed.read_text(), errors != printed and errors.read_text()
        )


def _main(command, env, cwd, printed, errors):
    from worldstack.cli.app import main

    for number, path in enumerate((os.devnull, printed, errors)):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT), number)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv = command
    main()
