import fcntl
import itertools
import json
import os

import pytest

from support import ARENA
from support.players import Player
from support.projects import ONE_SHARD, ScratchProject
from support.sandbox import Sandbox, Stack, eventually
from worldstack import namespace_manifest
from worldstack.k8s.nats import NATS_IMAGE
from worldstack.k8s.options import TOOLS_IMAGE

TIERS = """
[base]
extends = "local"
image = "test.local/{shard}:{tag}"
routing = { host = "{project}.{stack}.test", port = PORT }
references = { nats = "nats://nats.platform:4222", otel = "none" }
snapshots.rate = 10
"""
_numbers = itertools.count()


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    """With arena's images as test.local/NAME:v1 and :v2, and a NATS that someone else runs, in namespace `platform`."""
    if "WORLDSTACK_CACHE" not in os.environ:
        pytest.exit("The cluster tests need the sandbox's toolchain. Run them with ./dev test.", 2)
    sandbox = Sandbox(*json.loads(os.environ["TEST_SANDBOX"]))
    with (sandbox.folder / "tests.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := sandbox.folder / "prepared").exists():
            sandbox.control("up")
            _start_platform(sandbox)
            _load_arena(sandbox, ScratchProject(tmp_path_factory.mktemp("images") / "project"))
            sandbox.kubectl("--namespace=platform", "rollout", "status", "deployment/nats")
            done.touch()
    return sandbox


def _start_platform(sandbox):
    sandbox.apply(namespace_manifest("platform", {"pod-security.kubernetes.io/enforce": "baseline"}))
    server = ["nats-server", "--jetstream", "--store_dir=/data", "--http_port=8222"]
    sandbox.kubectl("--namespace=platform", "create", "deployment", "nats", f"--image={NATS_IMAGE}", "--", *server)
    sandbox.kubectl("--namespace=platform", "expose", "deployment/nats", "--port=4222,8222")
    box = ["--env=NATS_URL=nats://nats:4222", "--env=USER=tests", "--env=HOME=/tmp", "--", "sleep", "100000"]
    eventually(lambda: sandbox.kubectl("--namespace=platform", "run", "box", f"--image={TOOLS_IMAGE}", *box))


def _load_arena(sandbox, project):
    project.configure("images", tier="local", world=str(ARENA / "world.toml"))
    built = sandbox.run("worldstack", "build", "images", "--format=json", cwd=project.root, stderr=-1)
    for name, image in json.loads(built).items():
        for tag in ("v1", "v2"):
            sandbox.ctr("images", "tag", "--force", image, f"test.local/{name}:{tag}")


@pytest.fixture
def game(worker_id):
    """A project name that no other test has, so that neither namespaces nor buckets are shared."""
    return f"{worker_id}n{next(_numbers)}"


@pytest.fixture
def new_stack(sandbox, project, game):
    """Makes stacks of a one-shard game. `tier` is TOML to lay over a tier that borrows the platform's NATS."""
    project.write("world.toml", ONE_SHARD.format(project=game))
    project.write(
        "Pulumi.yaml", (project.root / "Pulumi.yaml").read_text().replace("name: worldstack", f"name: {game}")
    )
    project.add_tiers(TIERS.replace("PORT", str(sandbox.web_port)))
    stacks = []

    def make(name="test", tier="", **config):
        project.add_tiers(f'[{name}-tier]\nextends = "base"\n{tier}')
        stack = Stack(sandbox, project, name, f"{game}-{name}", tier=f"{name}-tier", tag="v1", **config)
        stack.shard = f"deployment/{game}-game-shard"
        stack.player = lambda instance="game": Player(
            f"http://{game}.{name}.test:{sandbox.web_port}/{game}/{instance}", game, instance
        )
        stacks.append(stack)
        return stack

    yield make
    for stack in stacks:
        sandbox.kubectl("delete", "namespace", stack.namespace, "--wait=false", "--ignore-not-found")


@pytest.fixture
def stack(new_stack):
    return new_stack()
