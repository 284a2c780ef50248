"""`worldstack preview`, `up` and `destroy`."""

import json
import signal
import subprocess

import pytest

from support.objects import container
from support.sandbox import UNFORKED, eventually


@pytest.mark.long
def test_a_preview_says_what_a_change_does_to_the_players(new_stack, game):
    stack = new_stack(shards={"game": {"pool_size": 2}})
    assert "+ shard game, game-2 will start\n" in stack.worldstack("preview", "--fail-on=restart")
    assert "Pass --yes" in stack.worldstack("up", status=2, stdin=subprocess.DEVNULL)
    assert f"Deployment/{game}-game-2-shard is ready" in stack.worldstack("up", "--yes")
    assert stack.worldstack("preview", "--fail-on=change") == "Stack test: no changes\n"

    stack.pulumi("config", "set", "--secret", "--path", "worldstack:secrets.db", "postgres://game:hunter2@db/game")
    changes = {"tag": "v2", "pins": {"db": {"pulumi_secret": "db"}}}
    stack.configure(**changes, shards={"game": {"pool_size": 2, "env": {"MOTD": "hunter2"}}})
    text = stack.worldstack("preview", "--fail-on=restart", status=1)
    assert "the players of 2 instances would be disconnected" in text
    assert "! shard game, game-2 will restart: " in text
    for reason in ("image test.local/game:v1 -> test.local/game:v2", "reference to the database", "variable MOTD"):
        assert reason in text
    assert "hunter2" not in text + stack.worldstack("preview", "--format=json")

    stack.configure(shards={"game": {"poolsize": 2}})
    comment = stack.worldstack("preview", "--format=markdown", "--fail-on=data-loss", status=1)
    assert comment.startswith("<!-- worldstack:test -->\n")
    assert "- shard game-2 will stop for good\n" in comment
    assert comment.count('Did you mean "pool_size"? It is ignored.') == 1
    assert "not everything could be checked" in stack.worldstack("preview", env={"KUBECONFIG": "/nowhere"})

    stack.configure(pins={"nats": "provision"}, retire=["game", "game-2"])
    silenced = stack.worldstack("preview", "--fail-on=data-loss", env={"PYTHONWARNINGS": "ignore"}, status=1)
    assert "- Loss: Changing NATS" in silenced

    stack.configure()
    stack.kubectl("set", "image", stack.shard, "shard=test.local/game:v2")
    (refusal,) = json.loads(stack.worldstack("preview", "--format=json", status=2))["refusals"]
    assert 'is owned by "kubectl-set"' in refusal

    log = stack.worldstack("destroy", "--yes")
    assert "shard game, game-2 will stop for good" in log
    assert "the URLs of 2 instances would go" in log
    assert "is ready" not in log
    assert stack.namespace not in stack.kubectl("get", "namespaces")


def test_ctrl_c_reaches_pulumi_once_and_a_held_lock_is_explained(new_stack):
    stack = new_stack(pods={"node_selector": {"nowhere": "true"}})  # So the run waits until it is stopped.
    stack.init()
    new_stack("selected").init()
    env = stack.sandbox.env | stack.env | UNFORKED
    options = {"cwd": stack.project.root, "env": env, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["worldstack", "up", "test", "--yes"], **options) as process:
        try:
            assert any("Created Deployment/" in line for line in process.stderr)
            assert "pulumi cancel --stack test" in stack.worldstack("up", "--yes", status=2)
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=120)[1]
    assert process.returncode == 130

    state = json.loads(stack.pulumi("stack", "export"))["deployment"]
    assert "pending_operations" not in state
    assert stack.run("pulumi", "stack", "--show-name") == "selected\n"
    stack.configure(pods={})
    stack.worldstack("up", "--yes")


def test_a_killed_up_leaves_no_process_and_no_lock(new_stack):
    (stack := new_stack(pods={"node_selector": {"nowhere": "true"}})).init()
    options = {"cwd": stack.project.root, "env": stack.sandbox.env | stack.env | UNFORKED, "start_new_session": True}
    with subprocess.Popen(["worldstack", "up", "test", "--yes"], stderr=subprocess.PIPE, **options) as process:
        assert any(b"Created Deployment/" in line for line in process.stderr)

        def living():
            listed = subprocess.run(["ps", "--sid", str(process.pid), "-o", "stat=,comm="], capture_output=True)
            return [line for line in listed.stdout.splitlines() if not line.startswith(b"Z")]

        assert any(b"pulumi" in line for line in living())
        process.kill()
    eventually(lambda: not living())
    stack.configure(pods={})
    stack.worldstack("up", "--yes")


@pytest.mark.long
def test_a_large_run_that_is_killed_keeps_its_password_converges_and_names_its_strays(new_stack, game):
    def pool(size):
        names = ["game", *(f"game-{number}" for number in range(2, size + 1))]
        return {"shards": {"game": {"pool_size": size}}, "stopped": names}

    def kill(at):
        stack.kill_midway("worldstack", "up", "test", "--yes", at=at)
        stack.pulumi("cancel", "--yes")

    def images():
        return [container(each)["image"] for each in stack.get("deployments")]

    stack = new_stack(pins={"nats": "provision"}, **pool(21))
    kill(at=f"Created Service/{game}-game-21-shard")
    password = stack.get("secret", f"{game}-nats")["data"]
    assert "-shard" not in stack.pulumi("stack", "--show-urns").partition("Current stack outputs")[0]

    stack.configure(**pool(20))
    (advice,) = [line for line in stack.worldstack("up", "--yes").splitlines() if line.startswith("  kubectl")]
    assert f"Service/{game}-game-21-shard" in advice
    stack.run(*advice.split())
    assert stack.get("secret", f"{game}-nats")["data"] == password
    assert stack.worldstack("diff") == ""

    # The state never hears of v2, so only a refresh finds that there is something to undo.
    stack.configure(**pool(20), tag="v2")
    kill(at="Updated Deployment/")
    assert "test.local/game:v2" in images()
    stack.configure(**pool(20))
    stack.worldstack("up", "--yes")
    assert images() == ["test.local/game:v1"] * 20
    assert "unsaved" not in stack.pulumi("stack", "tag", "ls")
