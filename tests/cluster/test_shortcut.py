"""A large stack's run leaves its unchanged instances out. That must never change what the run says or does."""

import json
import os
import sys
from contextlib import contextmanager
from random import Random

import pytest

from support import sample_size
from worldstack.merging import merge

POOL = 21
SKIPPING = "Skipping"
UP_AFTER_A_PAUSE = """
import subprocess, sys
from pathlib import Path
from worldstack import automation
from worldstack.inputs.project import Project

project = Project.find(Path.cwd())
found = automation.preview(project, "test")
subprocess.run(["sh", "-ec", sys.argv[1]], check=True, stdout=subprocess.DEVNULL)
automation.up(project, "test", previewed=found)
"""


def instance_ids(size):
    return ["game", *(f"game-{number}" for number in range(2, size + 1))]


def with_pool(size):
    return {"shards": {"game": {"pool_size": size}}, "stopped": instance_ids(size)}


@pytest.fixture
def stack(new_stack):
    stack = new_stack(**with_pool(POOL), pins={"db": {"pulumi_secret": "db"}})
    stack.set_secret("db", "postgres://game:first@db/game")
    stack.worldstack("up", "--yes")
    return stack


@contextmanager
def whole_runs(stack):
    """A program with a statement of its own gets no shortcut."""
    program = (stack.project.root / "__main__.py").read_text()
    stack.project.append("__main__.py", "pass")
    yield
    stack.project.write("__main__.py", program)


def deployment_of(stack, instance):
    return f"deployment/{stack.game}-{instance}-shard"


def variables_of(stack, instance):
    (engine,) = stack.get(deployment_of(stack, instance))["spec"]["template"]["spec"]["containers"]
    return {each["name"]: each.get("value") for each in engine["env"]}


def change_one(stack, instance):
    stack.change(instances={instance: {"env": {"MOTD": stack.outputs()["digest"]}}})


def change_nothing(stack, instance):
    pass


def give_a_tag(stack, instance):
    stack.worldstack("up", "--tag=v2", "--yes")
    change_one(stack, instance)


def drift_and_refresh(stack, instance):
    """As someone else's checkout would, with `start --watch`."""
    resources = stack.state()["resources"]
    (ours,) = (
        each["inputs"] for each in resources if each["urn"].endswith(f"Deployment::game/{stack.game}-{instance}-shard")
    )
    stack.sandbox.cluster.apply(merge(ours, {"spec": {"minReadySeconds": 9}}), "worldstack")
    stack.pulumi("refresh", "--yes")


def drift_unseen(stack, instance):
    stack.kubectl("annotate", deployment_of(stack, instance), "--overwrite", "note=theirs")


def grow(stack, instance):
    stack.change(**with_pool(len(stack.base["stopped"]) + 1))


def shrink(stack, instance):
    stack.change(**with_pool(len(stack.base["stopped"]) - 1), instances={})


def delete_by_hand(stack, instance):
    stack.kubectl("delete", deployment_of(stack, instance))


def rotate_a_secret(stack, instance):
    stack.set_secret("db", f"postgres://game:{instance}@db/game")


def rotate_for_all_but_one(stack, instance):
    stack.set_secret("db", f"postgres://other:{instance}@db/game")
    stack.up(f"--exclude=**Deployment::game/{stack.game}-game-{POOL - 1}-shard")


def fail_a_run(stack, instance):
    stopped = [each for each in stack.base["stopped"] if each != instance]
    stack.configure(stopped=stopped, instances={instance: {"image": "worldstack.local/test/game:absent"}})
    stack.up(status=None)
    stack.configure()


def kill_a_run(stack, instance):
    change_one(stack, instance)
    stack.kill_midway("worldstack", "up", "test", "--yes", at="Updated Deployment/")
    stack.pulumi("cancel", "--yes")


def add_a_config_map(stack, instance):
    stack.change(objects=[{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": instance}}])


QUICK = [change_one, change_nothing, give_a_tag, drift_and_refresh, drift_unseen, rotate_for_all_but_one]
WHOLE = [grow, shrink, delete_by_hand, rotate_a_secret, fail_a_run, kill_a_run, add_a_config_map]


@pytest.mark.long
def test_after_any_change_a_run_says_and_does_what_a_whole_one_would(stack):
    random = Random(int(os.environ.get("SEED", "0")))
    changes = random.sample(QUICK, sample_size(2, len(QUICK))) + random.sample(WHOLE, sample_size(2, len(WHOLE)))
    random.shuffle(changes)
    for change in changes:
        change(stack, random.choice(instance_ids(POOL - 1)))
        with whole_runs(stack):
            whole = stack.report("preview")
        assert stack.report("preview") == whole, change.__name__
        assert (SKIPPING in stack.worldstack("up", "--yes")) == (change in QUICK), change.__name__
        stack.pulumi("preview", "--expect-no-changes")
        stack.worldstack("diff")

        resources = stack.state()["resources"]
        (guard,) = (each for each in resources if "--ignore-protect" in each["urn"])
        objects = {each["urn"] for each in resources if each["type"].startswith("kubernetes:")}
        assert objects <= set(guard["dependencies"]), change.__name__


@pytest.mark.long
def test_waves_that_are_left_out_still_hold_the_others_in_order(new_stack):
    """The waves are `game`, then `game-2` and `game-3`, then `game-4`."""
    stack = new_stack(**with_pool(POOL) | {"stopped": instance_ids(POOL)[4:]}, rehearsal=True)
    stack.worldstack("up", "--yes")
    stack.player("game-4").join("ada")

    stack.configure(instances={"game-4": {"env": {"STANDIN_FIRST_TICK": "panic"}}})
    printed = stack.worldstack("up", "--yes", status=2)
    assert SKIPPING in printed
    assert "fails in its first tick" in printed
    assert "STANDIN_FIRST_TICK" not in variables_of(stack, "game-4")

    stack.change(rehearsal=False)
    stack.worldstack("up", "--yes")
    stack.configure(instances={"game": {"env": {"STANDIN_FIRST_TICK": "panic"}}})
    assert SKIPPING in stack.worldstack("up", "--yes", status=2)
    assert "failed" in stack.outputs()["release"]


@pytest.mark.before_release
def test_a_refresh_that_the_project_or_a_variable_asks_for_sees_every_instance(stack):
    stack.kubectl("set", "env", deployment_of(stack, "game-7"), "--containers=shard", "LOG_LEVEL=error")
    assert "game-7" in stack.worldstack("preview", env={"PULUMI_OPTION_REFRESH": "true"}, status=None)
    stack.project.append("Pulumi.yaml", "options: {refresh: always}")
    assert "game-7" in stack.worldstack("preview", status=None)


@pytest.mark.before_release
def test_a_secret_that_another_run_changes_after_the_preview_is_put_back_for_all(stack):
    def revisions():
        return stack.get(deployment_of(stack, "game-5"))["spec"]["template"]["metadata"]["annotations"]

    ours = revisions()
    config = stack.project.root / "stacks/Pulumi.test.yaml"
    change_one(stack, "game-2")
    rotate = "pulumi config set --stack=test --secret --path worldstack:secrets.db postgres://game:theirs@db/game"
    their_run = f"cp {config} ours.yaml; {rotate}; worldstack up test --yes; cp ours.yaml {config}"

    assert "has changed since its preview" in stack.run(sys.executable, "-c", UP_AFTER_A_PAUSE, their_run)
    assert revisions() == ours


@pytest.mark.before_release
def test_what_another_run_changes_after_the_preview_is_not_skipped(stack):
    config = stack.project.root / "stacks/Pulumi.test.yaml"
    stack.configure(instances={"game-5": {"env": {"MOTD": "theirs"}}})
    stack.project.write("theirs.yaml", config.read_text())
    stack.configure(instances={"game-2": {"env": {"MOTD": "ours"}}})
    their_run = f"cp {config} ours.yaml; cp theirs.yaml {config}; worldstack up test --yes; cp ours.yaml {config}"

    assert "has changed since its preview" in stack.run(sys.executable, "-c", UP_AFTER_A_PAUSE, their_run)
    assert (variables_of(stack, "game-2")["MOTD"], variables_of(stack, "game-5").get("MOTD")) == ("ours", None)


def test_a_preview_gives_each_resource_the_dependencies_that_it_has(new_stack):
    """Or Pulumi would serialise the whole state once for each."""
    stack = new_stack(stopped=["game"], rehearsal=True)
    stack.up()
    steps = json.loads(stack.pulumi("preview", "--json", "--show-sames"))["steps"]
    objects = [each for each in steps if "$kubernetes:" in each["urn"]]
    assert objects
    for step in objects:
        assert set(step["oldState"].get("dependencies", [])) == set(step["newState"].get("dependencies", []))
