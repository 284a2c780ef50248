"""Pods that live for one task, and what a killed command leaves of them."""

from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

from worldstack.cluster.rollout.scratch_pods import scratch_pod

TEMPLATE = {"metadata": {"labels": {}}, "spec": {}}
STARTED = {"status": {"containerStatuses": [{"state": {"running": {}}}]}}


def pod(phase, minutes):
    created = datetime.now(UTC) - timedelta(minutes=minutes)
    return {"metadata": {"creationTimestamp": created.isoformat()}, "status": {"phase": phase}}


def test_pods_of_killed_commands_are_deleted_and_those_that_may_be_in_use_are_not():
    left_behind = [pod("Succeeded", 1), pod("Failed", 90)]
    in_use = [pod("Failed", 1), pod("Running", 90)]
    cluster = Mock(find=lambda *_: left_behind + in_use, get=lambda _: STARTED)
    with scratch_pod(cluster, "games", "pull", TEMPLATE, lifetime=60):
        assert [call.args[0] for call in cluster.delete.call_args_list] == left_behind
