"""What we write, judged by the programs that will read it."""

import yaml
from hypothesis import assume, given, settings

from support.projects import ONE_SHARD
from support.worlds import world_documents
from worldstack import ManifestOptions, WorldstackError, manifests, namespace_manifest
from worldstack.k8s.paths import leaves
from worldstack.world import parse_world


def test_any_accepted_world_passes_the_api_servers_strict_validation(sandbox, game):
    sandbox.apply(namespace_manifest(game))

    @settings(derandomize=True, max_examples=25, deadline=None, database=None)
    @given(world_documents)
    def check(document):
        try:
            world = parse_world(document, "world.toml")
        except WorldstackError:
            assume(False)
        images = {shard.id: "game:1" for shard in world.shards}
        options = {"nats_url": "nats://nats", "auth_mode": "dev", "routing": {"host": "play.example"}}
        objects = manifests(world, ManifestOptions(namespace=game, images=images, **options))
        flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
        assert len(sandbox.apply(*objects, flags=flags).splitlines()) == len(objects)

    check()


def test_the_workflows_are_clean_under_actionlint_and_put_no_expression_in_a_shell_line(sandbox, tmp_path):
    (tmp_path / "world.toml").write_text(ONE_SHARD.format(project="rampage"))
    (deploy := tmp_path / "deploy it").mkdir()
    sandbox.run("git", "init", "--quiet", tmp_path)
    sandbox.run("worldstack", "init", "--github", "--world=../world.toml", cwd=deploy)

    assert sandbox.run("actionlint", cwd=tmp_path) == ""
    files = [yaml.safe_load(path.read_text()) for path in (tmp_path / ".github").rglob("*.yml")]
    lines = [value for each in files for path, value in leaves(each) if path[-1] == "run"]
    assert (len(files), [line for line in lines if "${{" in line]) == (4, [])
