"""What each release stored, in tests/releases, opens in this one."""

import json
import re
import shutil

import pytest

from support import RELEASES
from support.faults import checkpoints, delete_pod
from support.players import Player
from support.releases import KEEPER_ARCHIVE, as_released, without_later_keys
from worldstack import __version__
from worldstack.k8s.keeper.archive import keeper_files

# The keeper's ConfigMap is named by its content, and the gate's route takes the place of the instances'.
_REPLACEABLE = re.compile(r":(ConfigMap|Ingress|Middleware)::")


@pytest.mark.xdist_group("stored")  # Every release's stack has one namespace.
@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_releases_config_state_and_backup_open_and_nothing_is_replaced(sandbox, tmp_path, release):
    shutil.copytree(release / "project", project := tmp_path / "project")

    def run(*command, **options):
        env = {"PULUMI_BACKEND_URL": f"file://{tmp_path}", "PULUMI_STACK": "kept"}
        return sandbox.run(*command, cwd=project, env=env, stderr=-1, **options)

    # The cluster as that release left it, apart from the volumes' content. The state is told that this is its cluster.
    state = json.loads((release / "state.json").read_text().replace(KEEPER_ARCHIVE, keeper_files()[1]))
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
    assert {each["op"] for each in steps if not _REPLACEABLE.search(each["urn"])} <= {
        "same",
        "update",
        "create",
        "read",
    }
    run("pulumi", "up", "--yes", "--skip-preview")
    player = Player(f"http://stored.kept.test:{sandbox.web_port}/stored/game", "stored", "game")
    player.expect(*["ada"] * (release / "store.zip").exists())  # From the last backup, by itself.
    player.join("grace")
    run("worldstack", "snapshot", "restore", "kept", "--from", release / "backup.zip", "--yes")
    player.expect("ada")
    query = ["stored-db-0", "--", "psql", "-U", "postgres", "stored", "-Atc", "select name from players"]
    assert sandbox.kubectl("--namespace=stored-kept", "exec", *query) == "ada\n"
    sandbox.kubectl("delete", "namespace", "stored-kept", f"--wait={release != RELEASES[-1]}")


def _revealed(table):
    return json.loads(table["plaintext"]) if "plaintext" in table else table


@pytest.mark.long
@pytest.mark.parametrize("release", [it for it in RELEASES if it.name != __version__], ids=lambda folder: folder.name)
def test_a_running_game_is_upgraded_from_a_release_with_its_players_checkpoints_and_backup(
    new_stack, tmp_path, release
):
    stack = new_stack(pins={"nats": "provision"})
    without_later_keys(stack.project)
    old = as_released(stack.sandbox, release, tmp_path / "release")

    def urns():
        return {each["urn"] for each in json.loads(stack.pulumi("stack", "export"))["deployment"]["resources"]}

    stack.up(env=old)
    player = stack.player()
    player.join("ada")
    delete_pod(stack)
    player.join("grace")
    delete_pod(stack)
    player.expect("ada", "grace")
    backup = stack.worldstack("snapshot backup", "--to", tmp_path, env=old, stderr=-1).strip()
    taken = json.loads(stack.worldstack("snapshot list", "--format=json", env=old))
    player.join("edsger")
    before = urns()
    if release.name == "0.1.0":
        assert "second_pod: false" in stack.up(status=None)
        stack.configure(shards={"*": {"second_pod": False}})

    stack.up()

    player.expect("ada", "grace", "edsger")
    assert all(map(_REPLACEABLE.search, before - urns()))
    assert all(old.items() <= new.items() for old, new in zip(taken, checkpoints(stack)[: len(taken)], strict=True))
    stack.worldstack("snapshot restore", "game", "--to=2", "--yes")
    player.expect("ada")
    stack.worldstack("snapshot restore", "--from", backup, "--yes")
    player.expect("ada", "grace")
