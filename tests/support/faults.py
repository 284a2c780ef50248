"""Doing things to a running world."""

import json
import re
import subprocess
import tempfile
import threading
from contextlib import contextmanager

from support.disasters import run_job
from support.waiting import eventually
from worldstack.cluster.api.keeper_status import status_if_any
from worldstack.k8s.keeper.pods import BUSYBOX
from worldstack.keeper.formats.paths import TOOLS
from worldstack.keeper.formats.snapshot import describe


def delete_pod(stack, instance="game"):
    stack.kubectl("delete", "pod", f"--selector=worldstack.dev/instance={instance}")


def signal_engine(stack, instance, signal):
    script = f'kill -{signal} "$({" ".join(BUSYBOX)} cat {TOOLS}/pid)"'
    pod = stack.pods()[instance]["metadata"]["name"]
    stack.kubectl("exec", pod, "--container=shard", "--", *BUSYBOX, "sh", "-c", script)


def checkpoints(stack):
    return stack.report("snapshot list")


def loss_marks(stack):
    return [each for each in checkpoints(stack) if each["kind"] == "rewound"]


def keeper_status(stack, pod=None):
    """That of the only pod of `game`, unless another is given. It is empty while the keeper does not answer."""
    found = status_if_any(stack.sandbox.cluster, pod or stack.pods()["game"])
    return vars(found) if found else {}


def with_variables(**variables):
    """The `shards` setting that gives these to the game's engine."""
    return {"game": {"env": variables}}


def await_rollout(stack, old_pod):
    stack.kubectl("rollout", "status", stack.shard, "--timeout=180s")
    eventually(lambda: old_pod not in stack.uids_of("game"))


def evict(stack, instance="game", **options):
    name = stack.pods()[instance]["metadata"]["name"]
    body = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
    path = f"/api/v1/namespaces/{stack.namespace}/pods/{name}/eviction"
    return stack.run("kubectl", "create", "--raw", path, "-f-", input=body, **options)


@contextmanager
def variable_set(stack, assignment):
    """The shard restarts with the variable, and again without it."""
    stack.kubectl("set", "env", stack.shard, "--containers=shard", assignment)
    yield
    stack.kubectl("set", "env", stack.shard, "--containers=shard", assignment.partition("=")[0] + "-")
    stack.kubectl("rollout", "status", stack.shard)


def run_checkpoint_job(stack, name):
    """Whether the job succeeded, and its log."""
    return run_job(stack, f"{stack.game}-checkpoints", name)


@contextmanager
def saved_ticks(stack):
    """Gives a list, and then fills it with the tick of each save that the platform's NATS took, wipes apart."""
    ticks = []
    subject = f"$O.studio_{stack.game}_game_snapshot.C.>"
    address = stack.sandbox.kubectl("-n", "platform", "get", "service/nats", "-ojsonpath={.spec.clusterIP}")
    command = [*stack.sandbox.inside, "socat", "-", f"TCP:{address}:4222"]
    with tempfile.TemporaryFile() as heard:
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=heard) as client:
            client.stdin.write(f'CONNECT {{"verbose":false}}\r\nSUB {subject} 1\r\n'.encode())
            client.stdin.flush()
            with _answering_pings(client.stdin):
                yield ticks
        heard.seek(0)
        # The keeper's own writes have a time and a hyphen in their subject.
        starts = re.findall(rb"(?s)\nMSG \S+\.C\.\w+ [^\r]*\r\n(\x08.{30})", heard.read())
    ticks += (describe(start, b"", 0).tick for start in starts)


@contextmanager
def _answering_pings(connection):
    done = threading.Event()

    def answer():
        while not done.wait(2):
            connection.write(b"PONG\r\n")
            connection.flush()

    thread = threading.Thread(target=answer)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
