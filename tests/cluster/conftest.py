import fcntl
import itertools
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support import ROOT
from support.platform import prepare
from support.repositories import studio_repository
from support.sandbox import Sandbox
from support.servers import reachable_from_pods, s3_server
from support.stacks import Game, Stack
from support.stores import S3Engine, s3_tier
from support.vault import vault_server
from worldstack.keeper.store.base import Key

_numbers = itertools.count()


def _run_folder():
    """All the workers share it, and it is removed at the end of the run."""
    folder, _ = json.loads(os.environ["TEST_SANDBOX"])
    return Path(folder)


@contextmanager
def _locked(name, mode=fcntl.LOCK_EX):
    with (_run_folder() / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, mode)
        yield


@pytest.fixture(scope="session")
def shortcuts():
    """The variables with which `worldstack` and Pulumi start on less CPU."""
    if "WORLDSTACK_CACHE" not in os.environ:
        pytest.exit("The cluster tests need the sandbox's toolchain. Run them with ./dev test.", 2)
    packages = _run_folder() / "packages.json"
    socket = _run_folder() / "forks.sock"
    with _locked("shortcuts"):
        if not socket.exists():
            packages.write_bytes(subprocess.check_output([sys.executable, "-m", "pip", "list", "-v", "--format=json"]))
            # It outlives this worker, and ends with the run's folder.
            server = [sys.executable, "-P", ROOT / "tests/support/fork_server.py", socket]
            subprocess.run(["nice", "-n5", *server], stdout=subprocess.PIPE, check=True)
    return {
        "PYTHONPATH": str(ROOT / "tests/support/startup"),
        "TEST_PIP_LIST": str(packages),
        "TEST_FORK_SERVER": str(socket),
    }


@pytest.fixture(scope="session")
def sandbox(shortcuts, tmp_path_factory):
    sandbox = Sandbox(*json.loads(os.environ["TEST_SANDBOX"]))
    sandbox.env |= shortcuts
    prepared = sandbox.folder / "prepared"
    with _locked("prepare"):
        if not prepared.exists():
            if not (sandbox.folder / "kubeconfig").exists():
                sandbox.control("up")
            sandbox.load_from_cache("compiled-python.tar")
            prepare(sandbox, tmp_path_factory.mktemp("images") / "project")
            prepared.touch()
    sandbox.env |= {"GOMAXPROCS": "1", "GOGC": "1000"}
    os.nice(5)  # The cluster goes first, so that less time is spent asking whether it is done.
    return sandbox


@pytest.fixture(scope="session")
def vault(sandbox):
    """A secrets provider. A passphrase would cost every Pulumi command a second of CPU."""
    with vault_server() as variables:
        sandbox.env |= variables
        yield "hashivault://tests"


@pytest.fixture(autouse=True)
def _share_the_sandbox(request):
    """A test that is marked `alone` waits until no other is running."""
    with _locked("turn", fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH):
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show the pods of a test that has failed."""
    report = yield
    if report.failed:
        for stack in _stacks_among(item.funcargs.values()):
            report.sections.append((f"Pods of {stack.namespace}", stack.last_words()))
    return report


def _stacks_among(fixtures):
    stacks = set()
    for fixture in fixtures:
        if isinstance(fixture, Game):
            stacks.update(fixture.stacks)
        elif isinstance(fixture, Stack):
            stacks.add(fixture)
    return stacks


@pytest.fixture
def game(worker_id):
    """A project name that no other test has, so that neither namespaces nor buckets are shared."""
    return f"{worker_id}n{next(_numbers)}"


@pytest.fixture
def own_game(sandbox, tmp_path, game, vault):
    with Game(sandbox, tmp_path / "game", game, vault) as made:
        yield made


@pytest.fixture(scope="module")
def shared_game(sandbox, tmp_path_factory, worker_id, vault):
    """For a deployment that the tests of one file share. They run on one worker, and must pass in any order."""
    with Game(sandbox, tmp_path_factory.mktemp("shared") / "game", f"{worker_id}n{next(_numbers)}", vault) as made:
        yield made


@pytest.fixture
def new_stack(own_game):
    return own_game.new_stack


@pytest.fixture
def stack(new_stack):
    return new_stack()


@pytest.fixture
def s3(tmp_path):
    with s3_server(tmp_path / "s3") as login:
        yield login


@pytest.fixture
def new_s3_stack(new_stack, sandbox, game, s3):
    """Makes stacks whose worlds are on S3."""

    def make(name="test", tier="", **config):
        stack = new_stack(name, f"{s3_tier(address, s3)}\n{tier}", **config)
        stack.save_snapshot = partial(S3Engine(s3).save, Key("studio", f"studio/{game}/game/snapshot"))
        return stack

    with reachable_from_pods(sandbox, urlsplit(s3["AWS_ENDPOINT_URL"]).port) as address:
        yield make


@pytest.fixture
def repository(sandbox, tmp_path, game):
    with studio_repository(sandbox, tmp_path, game) as found:
        yield found
