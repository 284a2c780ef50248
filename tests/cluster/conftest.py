import fcntl
import itertools
import json
import os
import subprocess
import sys
from functools import partial
from urllib.parse import urlsplit

import pytest

from support import ROOT
from support.platform import one_shard_project, prepare
from support.players import Player
from support.repositories import studio_repository
from support.sandbox import Sandbox, Stack
from support.servers import reachable_from_pods, s3_server
from support.stores import S3Engine, s3_tier
from support.vault import vault_server
from worldstack.keeper.store.base import Key

_numbers = itertools.count()


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory, worker_id):
    if "WORLDSTACK_CACHE" not in os.environ:
        pytest.exit("The cluster tests need the sandbox's toolchain. Run them with ./dev test.", 2)
    sandbox = Sandbox(*json.loads(os.environ["TEST_SANDBOX"]))
    packages = sandbox.folder / "packages.json"
    with (sandbox.folder / "tests.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := sandbox.folder / "prepared").exists():
            if not (sandbox.folder / "kubeconfig").exists():
                sandbox.control("up")
            prepare(sandbox, tmp_path_factory.mktemp("images") / "project")
            packages.write_text(sandbox.run(sys.executable, "-m", "pip", "list", "-v", "--format=json", stderr=-1))
            done.touch()
    sandbox.env |= {
        "PYTHONPATH": str(ROOT / "tests/support/startup"),
        "TEST_PIP_LIST": str(packages),
        "GOMAXPROCS": "1",
        "GOGC": "1000",
    }
    os.nice(5)  # The cluster goes first, so that less time is spent asking whether it is done.
    forks = sandbox.env["TEST_FORK_SERVER"] = str(sandbox.folder / f"{worker_id}.sock")
    command = [sys.executable, "-P", ROOT / "tests/support/fork_server.py", forks]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=sandbox.env) as server:
        assert server.stdout.readline()
        yield sandbox
        server.kill()


@pytest.fixture(scope="session")
def vault(sandbox):
    """A secrets provider. A passphrase would cost every Pulumi command a second of CPU."""
    with vault_server() as variables:
        sandbox.env |= variables
        yield "hashivault://tests"


@pytest.fixture(autouse=True)
def turn(request, sandbox):
    with (sandbox.folder / "turn.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH)
        yield


@pytest.fixture
def game(worker_id):
    """A project name that no other test has, so that neither namespaces nor buckets are shared."""
    return f"{worker_id}n{next(_numbers)}"


@pytest.fixture
def new_stack(request, sandbox, project, game, vault):
    """Makes stacks of a one-shard game. `tier` is TOML to lay over a tier that borrows the platform's NATS."""
    one_shard_project(sandbox, project, game)
    stacks = []

    def make(name="test", tier="", **config):
        project.add_tiers(f'[{name}-tier]\nextends = "base"\n{tier}')
        stack = Stack(sandbox, project, name, f"{game}-{name}", vault, tier=f"{name}-tier", tag="v1", **config)
        stack.shard = f"deployment/{game}-game-shard"
        stack.player = lambda instance="game": Player(
            f"http://{game}.{name}.test:{sandbox.web_port}/{game}/{instance}", game, instance
        )
        stack.save_snapshot = partial(sandbox.put_object, f"studio_{game}_game_snapshot", "snapshot")
        stacks.append(stack)
        return stack

    failures = request.session.testsfailed
    yield make
    for stack in stacks:
        if request.session.testsfailed > failures:
            print(stack.last_words())
        sandbox.clear(stack.namespace)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as login:
        yield login


@pytest.fixture(params=["jetstream", "s3"])
def new_stored_stack(request, new_stack, sandbox, game):
    """Makes stacks whose worlds are in each kind of store."""
    if request.param == "jetstream":
        yield new_stack
        return
    login = request.getfixturevalue("s3")

    def make(name="test", tier="", **config):
        stack = new_stack(name, f"{s3_tier(address, login)}\n{tier}", **config)
        stack.save_snapshot = partial(S3Engine(login).save, Key("studio", f"studio/{game}/game/snapshot"))
        return stack

    with reachable_from_pods(sandbox, urlsplit(login["AWS_ENDPOINT_URL"]).port) as address:
        yield make


@pytest.fixture
def stack(new_stack):
    return new_stack()


@pytest.fixture
def repository(sandbox, tmp_path, game):
    with studio_repository(sandbox, tmp_path, game) as found:
        yield found
