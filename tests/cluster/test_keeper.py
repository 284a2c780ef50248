"""Commands that meet, are stopped or are killed, and a keeper that is away."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.faults import checkpoints, delete_pod
from support.sandbox import UNFORKED, eventually
from support.snapshots import snapshot, write_backup


def test_of_two_restores_at_once_only_one_that_happened_reports_success(stack, tmp_path):
    stack.apply()
    stack.player().join("ada")

    def restore(name):
        backup = write_backup(tmp_path / name, snapshot(500, 1, name))
        try:
            return stack.worldstack("snapshot restore", "--from", backup, "--yes")
        except AssertionError as failure:
            return str(failure)

    with ThreadPoolExecutor() as pool:
        logs = dict(zip(names := ("grace", "edsger"), pool.map(restore, names), strict=True))

    (winner,) = [name for name in names if "another command's request" not in logs[name]]
    stack.player().expect(winner)


@pytest.mark.long
def test_a_restore_that_is_stopped_halfway_says_so_and_so_does_status(new_stack, tmp_path):
    (stack := new_stack(shards={"game": {"pool_size": 2}})).apply()
    players = [stack.player(name) for name in ("game", "game-2")]
    for player in players:
        player.join("ada")
    stack.worldstack("restart", "--yes")
    backup = stack.worldstack("snapshot backup", "--to", tmp_path, stderr=-1).strip()
    for player in players:
        player.join("grace")

    command = ["worldstack", "snapshot", "restore", "test", "--from", backup, "--yes"]
    options = {"cwd": stack.project.root, "env": stack.sandbox.env | UNFORKED, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as process:
        assert any("Restarting game" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "game-2, each of which will be at its next start" in process.communicate()[1]
    troubles = json.loads(stack.worldstack("status", "--format=json", status=1))["troubles"]
    assert any(each["subject"] == "game-2" and "not done yet" in each["what"] for each in troubles)

    stack.run(*command)
    for player in players:
        player.expect("ada")


@pytest.mark.long
def test_commands_start_a_pod_only_when_no_keeper_runs_and_it_ends_if_they_are_killed(stack, tmp_path):
    stack.apply()
    stack.player().join("ada")
    stack.worldstack("status")
    assert checkpoints(stack)
    assert "worldstack-keeper" not in stack.kubectl("get", "events")

    stack.configure(stopped=["game"])
    stack.apply()
    assert json.loads(stack.worldstack("status", "--format=json"))["workloads"][0]["tick"]
    stack.kill_midway("worldstack", "snapshot", "backup", "test", "--to", tmp_path, at="Backed up game")
    eventually(lambda: all(pod["status"]["phase"] == "Succeeded" for pod in stack.get("pods")))


def test_a_world_plays_on_while_its_keeper_is_killed(stack):
    stack.apply()
    (player := stack.player()).join("ada")
    stack.sandbox.kill(stack.pods()["game"], "keeper")
    player.join("grace")
    eventually(lambda: stack.pods()["game"]["status"]["initContainerStatuses"][0]["restartCount"])
    player.join("edsger")
    assert stack.pods()["game"]["status"]["containerStatuses"][0]["restartCount"] == 0
    delete_pod(stack)
    player.expect("ada", "grace", "edsger")
