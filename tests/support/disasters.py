"""Losing nodes, volumes and namespaces. Each fault returns the seconds until the world answered again."""

import time
from contextlib import contextmanager
from copy import copy
from functools import partial

from support import ROOT
from support.waiting import eventually
from worldstack.field_paths import value_at

STORE = "rest:http://backups.sandbox:8000"
BACKUPS = f'backups = {{ store = "{STORE}", key = "sesame", schedule = "0 0 29 2 *", drill_schedule = "0 0 29 2 *" }}'
"""For a tier. The tests run the CronJobs themselves."""


@contextmanager
def another_node(sandbox, name):
    """Gives a function for its faults, and the `pods` setting of a stack that runs there while it can."""
    control = partial(sandbox.run, ROOT / "dev", "node", env={"TAINTS": f"only={name}:NoSchedule"})
    control("add", name)
    try:
        sandbox.kubectl("label", "node", name, f"{name}=yes")
        yield (
            lambda verb: control(verb, name),
            {"node_selector": {name: "yes"}, "tolerations": [{"key": "only", "value": name}]},
        )
    finally:
        sandbox.run("sh", "-c", '"$0" node kill "$1"; "$0" node remove "$1"', ROOT / "dev", name)


def deploy_on(stack, node):
    """With every pod on that node, and the first node open to the next ones."""
    stack.sandbox.kubectl("label", "node", "node", f"{node}-")
    stack.kubectl("delete", "pods", "--all", "--wait=false")
    stack.apply()
    eventually(lambda: {pod["spec"].get("nodeName") for pod in stack.get("pods")} == {node})
    stack.sandbox.kubectl("label", "node", "node", f"{node}=yes")


def await_save(stack, player):
    ticks_between_saves = stack.project.plan(stack.name).game.snapshots.rate
    tick = player.tick()
    eventually(lambda: player.tick() > tick + ticks_between_saves + 1)


def lose_node(stack, player, node, fault):
    """Counted from when Kubernetes noticed."""
    await_save(stack, player)
    fault()
    path = f"/api/v1/nodes/{node}"
    eventually(
        lambda: any(each["status"] == "Unknown" for each in stack.sandbox.cluster.read(path)["status"]["conditions"])
    )
    noticed = time.monotonic()
    eventually(lambda: value_at(stack.pods(), ("game", "spec", "nodeName")) == "node")
    impatient = copy(player)
    impatient.timeout = 1  # A request that the router has sent to the lost node never ends.
    eventually(impatient.tick)
    return time.monotonic() - noticed


def delete_volume(stack, helper):
    stack.kubectl("delete", "--wait=false", f"pvc/data-{helper}-0")
    stack.kubectl("delete", "--grace-period=1", f"pod/{helper}-0")
    eventually(lambda: stack.get(f"pvc/data-{helper}-0")["spec"].get("storageClassName") == "declared-by-worldstack")


def run_job(stack, cron_job, name):
    """Whether it succeeded, and its log."""
    stack.kubectl("create", "job", name, f"--from=cronjob/{cron_job}")
    path = f"/apis/batch/v1/namespaces/{stack.namespace}/jobs/{name}"
    outcomes = eventually(lambda: stack.sandbox.cluster.read(path)["status"].keys() & {"succeeded", "failed"})
    return "succeeded" in outcomes, stack.kubectl("logs", f"job/{name}")


def backups(stack):
    return stack.report("snapshot list", "--backups")


def troubles(stack):
    return stack.report("status", status=1)["troubles"]


def flip_a_byte(folder):
    """In the largest file of a repository, which holds the worlds."""
    path = max((each for each in folder.rglob("*") if each.is_file()), key=lambda each: each.stat().st_size)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
