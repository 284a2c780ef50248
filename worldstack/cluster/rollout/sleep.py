"""Changing which instances may sleep, so that none is ever asleep with no gate to wake it."""

import json

from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.keeper_status import get_in_pod
from worldstack.cluster.rollout.gates import await_replicas
from worldstack.k8s.keeper.gate import CONTROL_CONTAINER
from worldstack.k8s.objects.common import (
    HELPER_LABEL,
    INSTANCE_LABEL,
    PROJECT_LABEL,
    SLEEP_LABEL,
    Manifest,
    is_asleep,
)
from worldstack.keeper.formats.gate import POOLS_FILE, SCALER, SLEEPERS_PATH, pools_from_json
from worldstack.keeper.formats.paths import METRICS_PORT


def wake(cluster: Cluster, workload: Manifest) -> None:
    cluster.merge(workload, {"spec": {"replicas": 1}}, fieldManager=SCALER)


def wake_those_that_stay_awake(cluster: Cluster, rules: Manifest) -> None:
    """`rules` is the ConfigMap that the gate is about to get. Their own wave may be minutes away."""
    pools = pools_from_json(rules["data"][POOLS_FILE])
    awake = {name for pool in pools for name in pool.instances if name not in pool.sleepers}
    selector = f"{PROJECT_LABEL}={rules['metadata']['labels'][PROJECT_LABEL]},{SLEEP_LABEL}"
    for workload in cluster.find("apps/v1", "Deployment", rules["metadata"]["namespace"], selector):
        if is_asleep(workload) and workload["metadata"]["labels"][INSTANCE_LABEL] in awake:
            wake(cluster, workload)


def await_gates_that_wake(cluster: Cluster, rules: Manifest) -> None:
    """An instance that starts asleep has no pod to announce it."""
    sleepers = {name for pool in pools_from_json(rules["data"][POOLS_FILE]) for name in pool.sleepers}

    def knows_them(replica: Manifest) -> bool:
        return sleepers == set(json.loads(get_in_pod(cluster, replica, CONTROL_CONTAINER, METRICS_PORT, SLEEPERS_PATH)))

    if sleepers:
        meta = rules["metadata"]
        await_replicas(cluster, meta["namespace"], meta["labels"][HELPER_LABEL], knows_them, "learnt who may sleep")
