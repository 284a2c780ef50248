"""What each release stored opens in this one, and a game that it runs can be upgraded."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

from support import RELEASE_0_2_0, RELEASES
from support.disasters import await_save
from support.faults import (
    await_rollout,
    checkpoints,
    delete_pod,
    loss_marks,
    with_variables,
)
from support.load import NO_FAULTS, under_load
from support.players import Player
from support.releases import KEEPER_ARCHIVE, as_released, without_later_keys
from support.snapshots import snapshot
from worldstack import WorldstackError
from worldstack.k8s.keeper.archive import keeper_files

pytestmark = pytest.mark.long

LAST_RELEASE = RELEASES[-1]
EACH_RELEASE = [
    *(pytest.param(each, id=each.name, marks=pytest.mark.before_release) for each in RELEASES[:-1]),
    pytest.param(LAST_RELEASE, id=LAST_RELEASE.name),
]
# The keeper's ConfigMap is named by its content, and the gate's route takes the place of the instances'.
_REPLACEABLE = re.compile(r":(ConfigMap|Ingress|Middleware)::")


@pytest.mark.xdist_group("stored")  # Every release's stack has one namespace.
@pytest.mark.parametrize("release", EACH_RELEASE)
def test_a_releases_config_state_and_backup_open_and_nothing_is_replaced(sandbox, tmp_path, release):
    project = shutil.copytree(release / "project", tmp_path / "project")

    def run(*command, **options):
        env = {"PULUMI_BACKEND_URL": f"file://{tmp_path}", "PULUMI_STACK": "kept"}
        return sandbox.run(*command, cwd=project, env=env, stderr=subprocess.PIPE, **options)

    # The cluster as that release left it, apart from the volumes' content. The state is told that this is its cluster.
    state = json.loads((release / "state.json").read_text().replace(KEEPER_ARCHIVE, keeper_files()[1]))
    shutil.rmtree(sandbox.folder / "backups/studio_stored_kept_stored-kept", ignore_errors=True)  # Another release's.
    for store in release.glob("store.zip"):
        shutil.unpack_archive(store, sandbox.folder / "backups")
    identity = sandbox.kubectl("get", "namespace", "kube-system", "-ojsonpath={.metadata.uid}")
    state["deployment"]["resources"][0]["outputs"]["cluster"]["cluster"] = identity
    run("pulumi", "stack", "init", "kept")
    run("pulumi", "stack", "import", input=json.dumps(state))
    shown = json.loads(run("pulumi", "stack", "export", "--show-secrets"), object_hook=_revealed)["deployment"]
    objects = [each["inputs"] for each in shown["resources"] if each["type"].startswith("kubernetes:")]
    sandbox.apply(*objects, flags=["--field-manager=worldstack"])

    if release.name == "0.1.0":  # Its pods have no keeper to hand their worlds over.
        run("pulumi", "config", "set", "--path", "worldstack:stack.shards.game.second_pod", "false")
    steps = json.loads(run("pulumi", "preview", "--json"))["steps"]
    operations = {each["op"] for each in steps if not _REPLACEABLE.search(each["urn"])}
    assert operations <= {"same", "update", "create", "read"}
    run("pulumi", "up", "--yes", "--skip-preview")
    player = Player(f"http://stored.kept.test:{sandbox.web_port}/stored/game", "stored", "game")
    if (release / "store.zip").exists():
        player.expect("ada")  # From the last backup, by itself.
    else:
        player.expect()
    player.join("grace")
    run("worldstack", "snapshot", "restore", "kept", "--from", release / "backup.zip", "--yes")
    player.expect("ada")
    query = ["stored-db-0", "--", "psql", "-U", "postgres", "stored", "-Atc", "select name from players"]
    assert sandbox.kubectl("--namespace=stored-kept", "exec", *query) == "ada\n"
    sandbox.clear("stored-kept")
    sandbox.kubectl("delete", "namespace", "stored-kept")


def _revealed(table):
    return json.loads(table["plaintext"]) if "plaintext" in table else table


@pytest.mark.parametrize("release", EACH_RELEASE)
def test_a_running_game_is_upgraded_from_a_release_with_its_players_checkpoints_and_backup(
    new_stack, tmp_path, release
):
    stack = new_stack(pins={"nats": "provision"}, rehearsal=True)  # To 0.1.0 and 0.2.0 that is a foreign key.
    if release.name == "0.1.0":
        without_later_keys(stack.project)
    old = as_released(stack.sandbox, release, tmp_path / "release")

    def urns():
        return {each["urn"] for each in stack.state()["resources"]}

    stack.up(env=old)
    player = stack.player()
    player.join("ada")
    delete_pod(stack)
    player.join("grace")
    delete_pod(stack)
    player.expect("ada", "grace")
    backup = stack.back_up("--to", tmp_path, env=old)
    taken = stack.report("snapshot list", env=old)
    player.join("edsger")
    before = urns()

    if release.name == "0.1.0":  # Its pods let no other start beside them, so the changelog asks for two deploys.
        assert "second_pod: false" in stack.up(status=None)
        stack.configure(shards={"*": {"second_pod": False}})
        stack.up()
    stack.configure(tag="v2")  # The image that runs has never been described.
    with under_load(player) as outcome:
        assert "passed its rehearsal, on a copy of game" in stack.up()

    assert outcome.faults == NO_FAULTS
    assert player.players()[:3] == ["ada", "grace", "edsger"]
    assert all(map(_REPLACEABLE.search, before - urns()))
    assert all(old.items() <= new.items() for old, new in zip(taken, checkpoints(stack)[: len(taken)], strict=True))
    first_copy = next(each["number"] for each in taken if each["kind"] == "boot" and each["tick"])
    stack.worldstack("snapshot restore", "game", f"--to={first_copy}", "--yes")
    player.expect("ada")
    stack.worldstack("snapshot restore", "--from", backup, "--yes")
    player.expect("ada", "grace")


@pytest.mark.before_release
def test_a_pod_of_0_2_0_takes_its_world_back_from_a_bad_release_and_hands_it_to_a_good_one(
    new_stack, sandbox, game, tmp_path
):
    stack = new_stack(shards=with_variables(STANDIN_UNKNOWN_COMPONENT="half-migrated"))
    released = as_released(sandbox, RELEASE_0_2_0, tmp_path / "release")
    for manifest in yaml.safe_load_all(stack.worldstack("render", env=released, stderr=subprocess.PIPE)):
        sandbox.cluster.apply(manifest, "worldstack")
    for deployment in (f"deployment/{game}-gate", stack.shard):
        stack.kubectl("rollout", "status", deployment, "--timeout=180s")
    (old_pod,) = stack.uids_of("game")

    player = stack.player()
    with under_load(player) as outcome:
        await_save(stack, player)
        stack.configure(shards=with_variables(STANDIN_FIRST_TICK="panic"))
        with pytest.raises(WorldstackError, match="went back to its old pod"):
            stack.apply()
        player.join("grace")
        assert old_pod in stack.uids_of("game")

        stack.configure(tag="v2")
        stack.apply()
        await_rollout(stack, old_pod)
    assert outcome.faults == NO_FAULTS
    assert player.values("half-migrated") == []
    assert not loss_marks(stack)


@pytest.mark.before_release
def test_checkpoints_with_repeated_numbers_are_read_in_the_order_of_writing(stack, game):
    """As 0.1.0 left them. The last is the world's only good copy, though its number and tick are not the highest."""
    stored = [(9, 900, "stale"), (10, 1000, "staler"), (9, 1100, "rewound"), (9, 70, "ada")]
    bucket = f"studio_{game}_checkpoints"
    image = "worldstack.local/test/game:v1"
    stack.sandbox.nats("object", "add", bucket)
    for second, (number, tick, player) in enumerate(stored, 1):
        world = snapshot(tick, second, player)
        name = f"game,{number:08},{tick:012},{second},{len(world)},boot,{image},{image}"
        stack.sandbox.put_object(bucket, name, world)
    stack.apply()
    stack.player().expect("ada")
    delete_pod(stack)
    stack.player().expect("ada")

    kinds = ["boot"] * 4 + ["rewound", "boot"]  # The first start found no snapshot, and says so.
    assert [(each["number"], each["kind"]) for each in checkpoints(stack)] == list(enumerate(kinds, 9))
    stack.worldstack("snapshot restore", "game", "--to=1970-01-01T00:00:03Z", "--yes")
    stack.player().expect("rewound")
