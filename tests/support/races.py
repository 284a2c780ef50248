"""Faults in the middle of a handover. Slow ticks, stops and restores hold each step open."""

import itertools
from contextlib import contextmanager

from support.faults import saved_ticks
from support.load import under_load
from support.waiting import eventually

SLOW = {
    "STANDIN_TICK": "500ms",
    "STANDIN_STOP_DELAY": "1s",
    "STANDIN_RESTORE_DELAY": "2s",
    "CARDINAL_SNAPSHOT_RATE": "2",
}
# Whose log shows that the step has begun, what it says, and how often.
STEPS = {
    "holding": ("new", "keeper", "Waiting", 1),
    "stopping": ("old", "shard", "Shutting down", 1),
    "restoring": ("new", "shard", "restoring slowly", 1),
    "taking back": ("old", "shard", "restoring slowly", 2),
}
FAULTS = {
    "the old keeper is killed": lambda stack, pods: stack.sandbox.kill(_live(stack, pods["old"]), "keeper"),
    "the new keeper is killed": lambda stack, pods: stack.sandbox.kill(_live(stack, pods["new"]), "keeper"),
    "the old pod is deleted": lambda stack, pods: stack.kubectl("delete", "pod", pods["old"], "--wait=false"),
    "the new pod is deleted": lambda stack, pods: stack.kubectl("delete", "pod", pods["new"], "--wait=false"),
    "another rollout begins": lambda stack, pods: roll_out(stack),
}

_rollouts = itertools.count()


def roll_out(stack, **more):
    stack.configure(shards={"game": {"env": SLOW | {"ROLLOUT": str(next(_rollouts))} | more}})
    stack.apply(wait=False)


def settle(stack):
    stack.kubectl("rollout", "status", stack.shard, "--timeout=180s")
    eventually(lambda: len(_pods(stack)) == 1)
    return _pods(stack)[0]


def disturb(stack, step, fault):
    old = settle(stack)
    is_bad = step == "taking back"
    if is_bad:
        roll_out(stack, STANDIN_UNKNOWN_COMPONENT="player")
    else:
        roll_out(stack)
    pods = {"old": old, "new": eventually(lambda: next((name for name in _pods(stack) if name != old), None))}
    whose, container, text, times = STEPS[step]
    logs = f"varlog/pods/{stack.namespace}_{pods[whose]}_*/{container}/*.log"
    eventually(lambda: sum(each.read_text().count(text) for each in stack.sandbox.folder.glob(logs)) >= times, 0.02)
    FAULTS[fault](stack, pods)
    if is_bad:
        roll_out(stack)
    settle(stack)


@contextmanager
def racing(stack, player, players):
    """Gives the outcome, and the tick of each save that the store took. With one writer, those never fall."""
    roll_out(stack)
    with under_load(player, players) as outcome, saved_ticks(stack) as ticks:
        yield outcome, ticks


def _pods(stack):
    found = stack.sandbox.cluster.find("v1", "Pod", stack.namespace, "worldstack.dev/instance")
    return [each["metadata"]["name"] for each in found]


def _live(stack, name):
    def running():
        pod = stack.sandbox.cluster.read(f"/api/v1/namespaces/{stack.namespace}/pods/{name}")
        return any("running" in each["state"] for each in pod["status"].get("initContainerStatuses", [])) and pod

    return eventually(running)
