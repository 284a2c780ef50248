"""What whoever is on call sees: `status`, and the alerts and the dashboard under a real Prometheus."""

import json
import re
import time

import pytest

from support.disasters import (
    BACKUPS,
    await_save,
    troubles,
)
from support.faults import (
    with_variables,
)
from support.prometheus import prometheus
from support.waiting import eventually
from worldstack.field_paths import leaves
from worldstack.k8s.monitoring.manifests import DASHBOARD_FILE
from worldstack.k8s.objects.common import secret_manifest

WATCHED = {"pod_monitor": True, "rules": True, "alerts": {"*": {"wait": "2s"}}}


def test_a_watched_status_tells_of_a_secret_that_has_changed_and_its_remedy_works(new_stack):
    def set_secret(value):
        stack.sandbox.cluster.apply(secret_manifest("motd", stack.namespace, {"text": value}), "a-controller")

    stack = new_stack(shards=with_variables(MOTD={"secret": {"name": "motd", "key": "text"}}))
    stack.sandbox.cluster.apply(stack.project.plan().objects[0], "worldstack")
    set_secret("hello")
    stack.apply()
    with stack.in_background("worldstack", "status", "test", "--watch") as watching:
        for _ in range(2):  # Kubernetes keeps times to the second, and two looks are further apart than that.
            assert re.match("game +ready", watching.await_line("worldstack.local/test/game:v1"))
        set_secret("goodbye")
        watching.await_line("read Secret motd before it changed")
        remedy = watching.await_line("worldstack restart")
    stack.run(*remedy.split()[1:], "--yes")
    stack.worldstack("status")


@pytest.mark.before_release
def test_status_takes_a_workload_that_leaves_its_replicas_to_kubernetes_for_one(new_stack, game):
    stack = new_stack(patches=[{"target": "Deployment/*-gate", "remove": ["spec.replicas"]}])
    stack.apply()
    stack.worldstack("status")
    stack.kubectl("scale", "--replicas=0", f"deployment/{game}-gate")
    (trouble,) = troubles(stack)
    assert trouble["subject"] == "gate"
    assert "--replicas=1" in trouble["remedy"]


@pytest.mark.before_release
@pytest.mark.long
def test_each_alert_fires_on_its_fault_and_clears_and_the_dashboard_has_data(new_stack, sandbox, game, tmp_path):
    tier = f"{BACKUPS}\nsnapshots.checkpoints.stale_after = 15"
    stack = new_stack(tier=tier, pins={"nats": "provision"})
    watched = stack.project.plan(
        "watched", **stack.base, monitoring=WATCHED, namespace=stack.namespace, backups={"late_after": 30}
    )
    began = time.time()
    stack.apply()
    player = stack.player()
    player.join("ada")

    with prometheus(sandbox, tmp_path / "prometheus", watched.objects) as query:

        def until(*, firing=(), clear=()):
            def check():
                found = {labels["alertname"] for labels, _ in query('ALERTS{alertstate="firing"}')}
                assert set(firing) <= found, found
                assert not found & set(clear), found
                return True

            eventually(check)

        def value(name):
            return max([value for _, value in query(f"worldstack_{name}")], default=0)

        until(clear=["WorldMetricsMissing", "GateMetricsMissing", "WorldDown"])
        stack.configure(shards={"game": {"env": {"STANDIN_UNKNOWN_COMPONENT": "player"}}})
        stack.apply(wait=False)
        until(firing=["WorldReleaseFailed", "WorldWiped", "BackupLate"], clear=["WorldDown"])
        assert "game went back to its old pod, which plays on." in stack.worldstack("status", status=1)
        stack.configure(tag="v2")
        stack.apply()
        await_save(stack, player)
        stack.worldstack("snapshot backup")
        until(clear=["WorldReleaseFailed", "BackupLate"])
        eventually(lambda: value("snapshot_timestamp_seconds") >= value("backup_timestamp_seconds") > began)
        eventually(lambda: value("tick") > 10 and value("handovers_total") == 1)
        with player.post("CardinalService/StartEventStream"):
            eventually(lambda: value("gate_open_streams") == 1)
            shown = stack.worldstack("status")
        assert re.search(r"(?s)\nnats +ready.*\ngate +ready.*1 streams open now\nLast backup: \d+ s ago", shown), shown

        player.send_once("stall", "20s")
        until(firing=["WorldSlow"])
        until(clear=["WorldSlow"])
        player.send_once("crash", "a bug")
        until(firing=["WorldCrashed"], clear=["WorldDown"])

        nats = stack.pods()[f"{game}-nats"]
        sandbox.kill(nats, signal="SIGSTOP")
        until(firing=["WorldStoreAway", "WorldNotSaving"])
        assert "snapshots cannot be read. cannot read NATS" in stack.worldstack("status", status=1)
        sandbox.kill(nats, signal="SIGCONT")
        until(clear=["WorldStoreAway", "WorldNotSaving"])

        stack.kubectl("scale", "--replicas=0", stack.shard, f"deployment/{game}-gate")
        until(firing=["WorldMetricsMissing", "GateMetricsMissing"])
        stack.kubectl("set", "env", stack.shard, "--containers=shard", "STANDIN_UNKNOWN_COMPONENT=player")
        stack.kubectl("scale", "--replicas=1", stack.shard)
        until(firing=["WorldDown"])
        shown = eventually(lambda: re.search(r"(?s).*game keeps exiting.*", stack.worldstack("status", status=1)))[0]
        assert "worldstack restart" not in shown
        stack.run(*re.search(r"gate has been scaled to nothing.*\n +\$ (.*)", shown)[1].split())
        until(clear=["GateMetricsMissing"])
        stack.kubectl("set", "env", stack.shard, "--containers=shard", "STANDIN_UNKNOWN_COMPONENT-")
        stack.kubectl("rollout", "status", stack.shard)
        player.expect("ada")
        until(clear=["WorldDown", "WorldMetricsMissing", "WorldCrashed"])

        for path, text in leaves(json.loads(DASHBOARD_FILE.read_text())):
            if path[-1] == "expr":
                text = text.replace("$game", f"{stack.namespace}/{game}").replace("$__rate_interval", "10m")
                eventually(lambda text=text: query(text))
