"""A rollout's verdict on what the cluster and the keepers say. The cluster here has no way to be written to."""

import copy
import itertools
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from worldstack import WorldstackError, WorldstackWarning
from worldstack.cluster.api import keeper_status, waiting
from worldstack.cluster.rollout import faults, readiness, stopping
from worldstack.history.checks.stops import hands_over
from worldstack.k8s.objects.common import COMPONENT_LABEL, INSTANCE_LABEL, key_of
from worldstack.keeper.formats.status import KeeperStatus
from worldstack.operations.status.stack_troubles import unready_workload

LABELS = {INSTANCE_LABEL: "game"}
WITH_KEEPER = {"initContainers": [{"name": "keeper"}]}
SERVING = KeeperStatus(is_playing=True, is_proven=True)
LOST = replace(SERVING, lost_seconds=7)
STEP = "second_pod: false"


class Clock:
    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(waiting, "time", clock)
    monkeypatch.setattr(readiness, "time", clock)
    monkeypatch.setattr(faults, "log_tail", lambda *_: "panic")
    return clock


def deployment(strategy="RollingUpdate", spec=WITH_KEEPER, replicas=1, **status):
    return {
        "kind": "Deployment",
        "metadata": {"name": "game", "namespace": "games", "labels": LABELS, "generation": 1},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": LABELS},
            "strategy": {"type": strategy},
            "template": {"spec": spec},
        },
        "status": {"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1} | status,
    }


def pod(name="new", spec=WITH_KEEPER, labels=LABELS, created="2026-01-02", ready_since="2026-01-01T00:00:00Z"):
    return {
        "metadata": {"name": name, "uid": name, "namespace": "games", "labels": labels, "creationTimestamp": created},
        "spec": spec,
        "status": {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": ready_since}]},
    }


def failing_pod(state, restarts=0):
    container = {"name": "shard", "ready": False, "restartCount": restarts, "state": state}
    return pod() | {"status": {"containerStatuses": [container]}}


def cluster(workload, *looks):
    """Each look is a list of pods. The last one stays."""
    remaining = itertools.chain(looks, itertools.repeat(looks[-1]))

    def find(api_version, kind, namespace, selector):
        wanted = dict(each.split("=") for each in selector.split(",")) if selector else {}
        return [copy.deepcopy(each) for each in next(remaining) if wanted.items() <= each["metadata"]["labels"].items()]

    return SimpleNamespace(
        opened_at=-1, find=find, get=lambda _: workload, get_all=lambda _: {key_of(workload): workload}
    )


def roll_out(monkeypatch, *answers, is_forced=False):
    """Returns the looks at a ready pod whose keeper gives these answers. The last one stays."""
    remaining = itertools.chain(answers, itertools.repeat(answers[-1]))

    def read_status(*_):
        answer = next(remaining)
        if isinstance(answer, Exception):
            raise answer
        return answer

    monkeypatch.setattr(readiness, "read_status", read_status)
    monkeypatch.setattr(keeper_status, "read_status", read_status)
    return list(readiness.follow_workloads(cluster(deployment(), [pod()]), [deployment()], is_forced=is_forced))


def test_only_a_proven_release_is_a_success(monkeypatch):
    looks = roll_out(monkeypatch, KeeperStatus(), KeeperStatus(is_playing=True), SERVING)
    assert looks == [([], ["game"]), ([], ["game"]), (["Deployment/game"], [])]


def test_a_keeper_that_gives_no_status_is_never_a_success(monkeypatch):
    assert len(roll_out(monkeypatch, WorldstackError("busy"), SERVING)) == 2
    with pytest.raises(WorldstackError, match=r"gives no status\. forbidden"):
        roll_out(monkeypatch, WorldstackError("forbidden"))


def test_a_loss_fails_the_run_that_caused_it_unless_that_was_forced(monkeypatch):
    with pytest.raises(WorldstackError, match="lost up to 7 s of play"):
        roll_out(monkeypatch, LOST)
    with pytest.warns(WorldstackWarning, match="lost up to 7 s of play"):
        roll_out(monkeypatch, LOST, is_forced=True)
    from_an_earlier_run = replace(LOST, seconds_since_loss=10**6)
    assert roll_out(monkeypatch, from_an_earlier_run) == [([], [])]


EXITED = {"terminated": {"exitCode": 2}}
NOT_PULLED = {"waiting": {"reason": "ErrImagePull"}}


@pytest.mark.parametrize(
    ("looks", "problem", "seconds"),
    [
        ([[failing_pod(NOT_PULLED)]], "cannot pull its image", range(15, 17)),
        ([[], [failing_pod(EXITED)], [failing_pod(EXITED, restarts=1)]], r"keeps exiting \(status 2\)", range(2)),
        ([[failing_pod(EXITED, restarts=9)]], "keeps exiting", range(15, 17)),
        ([*[[failing_pod(NOT_PULLED)]] * 15, [failing_pod(EXITED)]], "keeps exiting", range(25, 28)),
        ([[]], "is not ready after 60 s: it has no pod", range(60, 62)),
    ],
    ids=["a lasting fault", "two exits", "exits from before the wait", "an exit after a slow pull", "no fault"],
)
def test_a_fault_fails_the_wait_as_soon_as_it_is_sure_to_last(clock, looks, problem, seconds):
    workload = deployment(availableReplicas=0)
    with pytest.raises(WorldstackError, match=problem):
        list(readiness.follow_workloads(cluster(workload, *looks), [workload], timeout=60))
    assert int(clock.now) in seconds


def test_a_handover_from_a_pod_without_a_keeper_is_refused_with_the_step_to_take():
    live = deployment("Recreate", spec={})
    running = cluster(live, [pod("old", spec={})])
    assert len(stopping.running_without_keeper(running, [deployment()])) == 1
    with pytest.raises(WorldstackError, match=STEP):
        stopping.require_safe_update(running, deployment(), live)


@pytest.mark.parametrize("declared", [deployment("Recreate"), deployment(replicas=0), deployment("Recreate", spec={})])
def test_a_pod_without_a_keeper_may_be_stopped_first(declared):
    live = deployment("Recreate", spec={})
    running = cluster(live, [pod("old", spec={})])
    assert not hands_over(declared)
    stopping.require_safe_update(running, declared, live)


def test_a_rollout_that_was_applied_past_that_refusal_fails_within_seconds(clock):
    workload = deployment(replicas=1, availableReplicas=0)
    stuck = cluster(workload, [pod("old", spec={}), pod()])
    stopping.force_old_pods_out(stuck, workload)
    with pytest.raises(WorldstackError, match=STEP):
        readiness.await_workloads(stuck, [workload])
    assert clock.now < 5


def test_a_pod_without_a_keeper_is_stopped_only_once_it_has_had_time_to_find_a_restarted_nats(clock):
    live = deployment("Recreate", spec={})
    old = pod("old", spec={})
    settled = pod("nats", labels={COMPONENT_LABEL: "nats"}, created="2026-01-03")
    restarted = pod("nats", labels={COMPONENT_LABEL: "nats"}, created="2026-01-03", ready_since=str(datetime.now(UTC)))
    stopping.require_safe_update(
        cluster(live, [old], [restarted], [restarted], [settled]), deployment("Recreate"), live
    )
    assert clock.now > 0
    with pytest.raises(WorldstackError, match="its NATS is not ready"):
        stopping.require_safe_update(cluster(live, [old, restarted]), deployment("Recreate"), live)


@pytest.mark.parametrize(("is_environment", "remedy"), [(False, "worldstack rollback"), (True, "worldstack env up")])
def test_status_advises_a_rollback_only_where_one_can_be_made(is_environment, remedy):
    workload = deployment(availableReplicas=0)
    crashing = [failing_pod(EXITED, restarts=3)]
    plan = SimpleNamespace(sources=SimpleNamespace(is_environment=is_environment))
    game = SimpleNamespace(name="pr-1", plan=plan, cluster=cluster(workload, crashing))
    assert unready_workload(game, "game", workload, crashing).remedy.startswith(remedy)
