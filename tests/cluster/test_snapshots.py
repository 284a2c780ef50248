"""Checkpoints, backups and the commands around them."""

import json
import os
import subprocess
import zipfile

import pytest

from support.faults import checkpoints, delete_pod, run_checkpoint_job
from support.sandbox import eventually
from support.servers import webhook
from support.snapshots import snapshot

NO_BACKEND = {"PULUMI_BACKEND_URL": "file:///nowhere"}


@pytest.mark.long
def test_a_world_goes_back_to_a_checkpoint_or_a_time_and_what_it_replaced_is_kept(new_stored_stack):
    (stack := new_stored_stack()).apply()
    stack.env |= NO_BACKEND
    player = stack.player()
    player.join("ada")
    stack.worldstack("restart", "--yes")
    player.join("grace")
    assert "Pass --yes" in stack.worldstack("snapshot reset", "game", status=2, stdin=subprocess.DEVNULL)
    stack.worldstack("snapshot reset", "game", "--yes")
    player.expect()

    new, boot, replaced, reset = checkpoints(stack)
    assert [each["kind"] for each in (new, boot, replaced, reset)] == ["new", "boot", "replaced", "reset"]
    assert (boot["image"], boot["size"] > 0, boot["tick"] < replaced["tick"]) == ("test.local/game:v1", True, True)
    stack.worldstack("snapshot restore", "--to", boot["time"], "--yes")
    player.expect("ada")
    assert "no checkpoint number 4" in stack.worldstack("snapshot restore", "game", "--to=4", "--yes", status=2)

    # Killed once it has asked, and before the instance is back.
    restore = ["worldstack", "snapshot", "restore", "test", "game", f"--to={replaced['number']}", "--yes"]
    stack.kill_midway(*restore, at="Restarting")
    stack.run(*restore)
    player.expect("ada", "grace")
    assert "runs from tick" in stack.worldstack("logs", "game")
    assert json.loads(stack.worldstack("status", "--format=json"))["workloads"][0]["state"] == "ready"


@pytest.mark.long
def test_the_cron_job_prunes_by_count_spares_the_world_before_a_reset_and_pages(new_stored_stack, game):
    stack = new_stored_stack(tier="snapshots.checkpoints.keep = 1")
    stack.apply()
    player = stack.player()
    player.join("ada")
    for run in ("a", "b"):
        delete_pod(stack)
        player.expect("ada")
        assert run_checkpoint_job(stack, game, run) == (True, "")
    assert [each["kind"] for each in checkpoints(stack)].count("boot") == 1

    # A world that starts over by itself, as when the game's own code resets it, and then runs on.
    before = checkpoints(stack)[-1]["number"]
    stack.kubectl("scale", stack.shard, "--replicas=0")
    stack.kubectl("wait", "--for=delete", "pod", "--selector=worldstack.dev/instance=game")
    stack.save_snapshot(snapshot(1, 1))
    with webhook(stack.sandbox) as (url, pages):
        stack.kubectl("set", "env", f"cronjob/{game}-checkpoints", f"WORLDSTACK_WEBHOOK={url}")
        succeeded, log = run_checkpoint_job(stack, game, "c")
    assert not succeeded
    assert "game: its snapshot is stale" in log
    assert "game: its tick went backwards" in log
    assert "tick went backwards" in pages[0]["text"]

    stack.kubectl("scale", stack.shard, "--replicas=1")
    for run in ("d", "e"):
        player.expect()
        delete_pod(stack)
        player.expect()
        assert run_checkpoint_job(stack, game, run)[0]
    stack.worldstack("snapshot restore", "game", f"--to={before}", "--yes")
    player.expect("ada")


@pytest.mark.long
def test_a_deleted_namespace_comes_back_from_a_backup_and_a_damaged_one_is_refused(new_stack, game, s3, tmp_path):
    stack = new_stack(pins={"nats": "provision", "db": "provision"})
    stack.up()
    player = stack.player()
    player.join("ada")
    query = ["exec", f"{game}-db-0", "--", "psql", "-U", "postgres", game, "-Atc", "select name from players"]
    eventually(lambda: stack.kubectl(*query) == "ada\n")
    stack.worldstack("restart", "--yes")
    remote = stack.worldstack("snapshot backup", "--to=s3://studio/nightly", env=s3, stderr=-1).strip()
    local = stack.worldstack("snapshot backup", "--to", tmp_path / "backups", stderr=-1).strip()
    assert zipfile.ZipFile(local).namelist() == ["worlds/game", "database.dump", "index.json"]

    before = stack.pod_uids()
    os.truncate(local, os.stat(local).st_size - 100)  # noqa: PTH116
    assert "is cut short" in stack.worldstack("snapshot restore", "--from", local, "--yes", status=2)
    assert stack.pod_uids() == before

    stack.sandbox.kubectl("delete", "namespace", stack.namespace)
    assert "pulumi up --refresh" in stack.up(status=None)
    stack.up("--refresh")
    player.expect()
    stack.worldstack("snapshot restore", "--from", remote, "--yes", env=s3)
    player.expect("ada")
    assert stack.kubectl(*query) == "ada\n"


def test_a_fork_and_a_backup_carry_worlds_to_another_store_and_back(new_stored_stack, new_stack, tmp_path):
    source, copy = new_stored_stack("source"), new_stack("copy", pins={"nats": "provision"})
    source.apply()
    copy.apply()
    source.player().join("ada")
    source.worldstack("restart", "--yes")
    before = checkpoints(source), source.pod_uids()

    copy.worldstack("snapshot fork", "--from=source", "--yes")
    copy.player().join("grace")

    copy.player().expect("ada", "grace")
    source.player().expect("ada")
    assert (checkpoints(source), source.pod_uids()) == before

    delete_pod(copy)
    backup = copy.worldstack("snapshot backup", "--to", tmp_path, stderr=-1).strip()
    source.worldstack("snapshot restore", "--from", backup, "--yes")
    source.player().expect("ada", "grace")


def test_worlds_are_not_forked_into_a_stack_that_lacks_their_scopes(new_stack):
    source, copy = new_stack("source", data_scopes=["players"]), new_stack("copy", pins={"nats": "provision"})
    source.apply()
    copy.apply()
    source.player().join("ada")
    source.worldstack("restart", "--yes")

    source.configure(data_scopes=[])  # As on another branch. What was deployed still counts.
    assert "holds data of scope players" in copy.worldstack("snapshot fork", "--from=source", "--yes", status=2)
    copy.player().expect()
    copy.configure(data_scopes=["players"])
    copy.worldstack("snapshot fork", "--from=source", "--yes")
    copy.player().expect("ada")


def test_a_hundred_worlds_are_backed_up(new_stack, game, tmp_path):
    """They are stopped, since two cores cannot run them, so their saves are written here."""
    names = ["game", *(f"game-{number}" for number in range(2, 101))]
    stack = new_stack(tier="routing.host = '{project}.test'", shards={"game": {"pool_size": 100}}, stopped=names)
    stack.sandbox.apply(*stack.project.plan().objects)
    save = r"""
        for bucket; do
            nats object add "$bucket"
            length=$(printf %o ${#bucket})
            printf "\010\007\022\002\010\001\032\\$length$bucket\040\001" |
                nats object put "$bucket" --name snapshot --force
        done"""
    stack.sandbox.nats_shell(save, *(f"studio_{game}_{name}_snapshot" for name in names))

    backup = zipfile.ZipFile(stack.worldstack("snapshot backup", "--to", tmp_path, stderr=-1).strip())

    assert all(backup.read(f"worlds/{name}")[:-2].endswith(f"_{name}_snapshot".encode()) for name in names)
