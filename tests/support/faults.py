"""Doing things to a running world."""

import json
from contextlib import contextmanager

from support.sandbox import eventually


def delete_pod(stack, instance="game"):
    stack.kubectl("delete", "pod", f"--selector=worldstack.dev/instance={instance}")


def checkpoints(stack):
    return json.loads(stack.worldstack("snapshot list", "--format=json"))


@contextmanager
def variable_set(stack, assignment):
    """The shard restarts with the variable, and again without it."""
    stack.kubectl("set", "env", stack.shard, "--containers=shard", assignment)
    yield
    stack.kubectl("set", "env", stack.shard, "--containers=shard", assignment.partition("=")[0] + "-")
    stack.kubectl("rollout", "status", stack.shard)


def run_checkpoint_job(stack, game, name):
    """Whether the job succeeded, and its log."""
    stack.kubectl("create", "job", name, f"--from=cronjob/{game}-checkpoints")
    status = eventually(lambda: (found := stack.get("job", name)["status"]).keys() & {"succeeded", "failed"} and found)
    return "succeeded" in status, stack.kubectl("logs", f"job/{name}")
