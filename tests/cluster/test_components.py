"""The components in a user's own Pulumi program, and the package as users install it."""

import os
import shutil
import sys

from support import ARENA, ROOT
from support.objects import container, env
from support.players import Player

PROGRAM = """
import os
import pulumi
import pulumi_kubernetes as k8s
from worldstack import load_world
from worldstack.components import Game, Nats, OtelCollector, Postgres

provider = k8s.Provider("mine", context="sandbox")
here = pulumi.ResourceOptions(provider=provider)
namespace = k8s.core.v1.Namespace("ns", metadata={"name": os.environ["NAMESPACE"]}, opts=here)

def late(value):
    return namespace.id.apply(lambda _: value)  # Unknown in the first preview.

small = {"resources": {"requests": {"cpu": "10m"}}}
nats = Nats("bus", namespace=namespace.id, opts=here, **small)
db = Postgres("db", namespace=namespace.id, opts=here, **small)
otel = OtelCollector("traces", namespace=namespace.id, opts=here, **small)
game = Game(
    os.environ.get("GAME", "game"),
    load_world("world.toml"),
    namespace=namespace.id,
    images={"game": late("test.local/game:v1"), "scores": "test.local/scores:v1"},
    nats_url=nats.url,
    db_dsn=db.dsn,
    otel_endpoint=otel.endpoint,
    auth_mode="dev",
    debug=True,
    routing={"host": "{project}.test.test"},
    shards={"game": {**small, "env": {"MOTD": late("pa$$word")}}},
    opts=here,
)
pulumi.export("urls", game.urls)
"""


def test_components_compose_through_inputs_that_are_unknown_in_preview(stack, game):
    stack.project.write("__main__.py", PROGRAM)
    with (stack.project.root / "world.toml").open("a") as world:
        world.write('[[services]]\nid = "scores"\npath = "."\ndb = true\n')
    stack.env["NAMESPACE"] = stack.namespace

    preview = stack.pulumi("preview", "--diff")
    assert f"{game}-game-shard" in preview
    assert "<pending" not in preview
    stack.up()
    stack.player().join("ada")
    shard = stack.get(stack.shard)
    assert container(shard)["image"] == "test.local/game:v1"
    assert (env(shard)["NATS_URL"], env(shard)["MOTD"]) == (f"{game}-addresses/nats_url", "pa$$$$word")
    stack.pulumi("preview", "--expect-no-changes")

    stack.kubectl("scale", stack.shard, "--replicas=2")
    assert "was changed by another writer" in stack.pulumi("preview", "--refresh", status=None)
    # To Pulumi a renamed component is a new one, and then the deletion of the old one's objects.
    assert "already exists and belongs to" in stack.up(status=None, env={"GAME": "renamed"})
    assert stack.get(stack.shard)["metadata"]["uid"] == shard["metadata"]["uid"]


def test_a_wheel_and_init_give_an_answering_game(sandbox, game, tmp_path):
    source, repository = tmp_path / "source", tmp_path / "game"
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    sandbox.run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    shutil.rmtree(source)
    shutil.copytree(ARENA, repository)
    (repository / "world.toml").write_text((ARENA / "world.toml").read_text().replace('"arena"', f'"{game}"'))
    (repository / "components").mkdir()
    (repository / "components/__init__.py").write_text("raise ImportError('the user has a package of this name')")
    sandbox.run(sys.executable, "-m", "venv", venv := repository / ".venv")
    sandbox.run(
        venv / "bin/pip", "install", "--quiet", *tmp_path.glob("*.whl"), "--constraint", _provider_pin(tmp_path)
    )
    assert (next(venv.glob("lib/*/site-packages/worldstack-*")) / "top_level.txt").read_text() == "worldstack\n"
    (state := tmp_path / "state").mkdir()
    user = {
        "cwd": repository,
        "env": {"PULUMI_BACKEND_URL": f"file://{state}", "PATH": f"{venv}/bin:{sandbox.env['PATH']}"},
    }

    sandbox.run("worldstack", "init", **user)
    sandbox.run("pip", "install", "--quiet", "--requirement=requirements.txt", **user)
    assert f"/example/{game}/game-2\n" in sandbox.run("worldstack", "start", "local", **user)

    Player(f"http://localhost:{sandbox.web_port}/{game}/game", game, "game", "example").join("ada")
    sandbox.run("pulumi", "preview", "--stack=local", "--expect-no-changes", **user)
    sandbox.kubectl("delete", "namespace", f"{game}-local", "--wait=false")


def _provider_pin(folder):
    pins = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if "==" in line]
    (path := folder / "constraints.txt").write_text(os.linesep.join(pins))
    return path
