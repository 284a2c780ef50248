"""Every stack of the project, put together from the backend and the clusters when it is asked for."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal

from worldstack.automation.environments.retirements import retirements
from worldstack.automation.environments.summaries import StackSummary, read_stacks
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.pods import PodIndex
from worldstack.cluster.rollout.readiness import WORKLOAD_KINDS, is_ready
from worldstack.errors import WorldstackError, warn
from worldstack.inputs.project import Project
from worldstack.inputs.tiers import read_tiers
from worldstack.k8s.objects.common import OWNER_LABEL, Manifest
from worldstack.k8s.objects.declaration import owner_of
from worldstack.options.values import parse_quantity


@dataclass(frozen=True)
class Entry:
    stack: str
    health: str
    owner: str | None = None
    branch: str | None = None
    state: str | None = None
    expires: datetime | None = None
    cpu: float = 0
    """Cores that its pods request."""
    memory: int = 0
    """MiB that its pods request."""
    purpose: str | None = None
    is_expired: bool = False
    """A standing stack is only flagged, never reaped."""
    retired: datetime | None = None
    reason: str | None = None
    """Why it was removed."""


@dataclass
class _Live:
    """One cluster's share of the project."""

    namespaces: dict[str, str | None] = field(default_factory=dict)
    """Each one's owner label."""
    workloads: dict[str, list[tuple[Manifest, list[Manifest]]]] = field(default_factory=dict)
    """By owner label, each with its pods."""


def list_estate(project: Project, *, with_retired: bool = False) -> list[Entry]:
    """Standing stacks and environments alike, and any namespace of this project that has lost its stack."""
    stacks = read_stacks(project)
    tiers = read_tiers(project).values()
    hosts = [tier for tier in tiers if tier.environments]  # CI has no laptop's cluster.
    contexts = {each.latest.context for each in stacks if each.latest}
    contexts |= {tier.context for tier in tiers if tier.environments and not (tier.load and len(hosts) > 1)}
    clusters = {context: _look(context) for context in sorted(contexts)}
    entries = [_entry(each, clusters[each.latest.context] if each.latest else None) for each in stacks]
    owners = {owner_of(project.name, each.name) for each in stacks}
    orphans = {
        owner.removeprefix(f"{project.name}."): namespace
        for live in filter(None, clusters.values())
        for namespace, owner in live.namespaces.items()
        if owner and owner.startswith(f"{project.name}.") and owner not in owners
    }
    entries += (Entry(stack, f"namespace {namespace} has no stack") for stack, namespace in orphans.items())
    existing = {each.stack for each in entries}
    return entries + [
        Entry(
            it.stack,
            "removed",
            it.owner,
            it.branch,
            "retired",
            retired=datetime.fromisoformat(it.time),
            reason=it.reason,
        )
        for it in (retirements(project) if with_retired else [])
        if it.stack not in existing
    ]


def _look(context: str) -> _Live | None:
    try:
        cluster, live = Cluster(context), _Live()
        for namespace in cluster.find("v1", "Namespace", None):
            live.namespaces[namespace["metadata"]["name"]] = namespace["metadata"].get("labels", {}).get(OWNER_LABEL)
        pods: dict[str, list[Manifest]] = {}
        for pod in cluster.find("v1", "Pod", None, "app.kubernetes.io/component"):
            pods.setdefault(pod["metadata"]["namespace"], []).append(pod)
        indexes = {namespace: PodIndex(pods.get(namespace, [])) for namespace in live.namespaces}
        for workload in (each for kind in WORKLOAD_KINDS for each in cluster.find("apps/v1", kind, None, OWNER_LABEL)):
            with suppress(KeyError):  # Its namespace is newer than our list, or it is an extra object of another shape.
                own = indexes[workload["metadata"]["namespace"]].of(workload)
                live.workloads.setdefault(workload["metadata"]["labels"][OWNER_LABEL], []).append((workload, own))
        return live
    except WorldstackError as error:
        warn(str(error))
        return None


def _entry(stack: StackSummary, live: _Live | None) -> Entry:
    record = stack.latest
    if not record:
        return Entry(stack.name, "not deployed, or under another key")
    workloads = live.workloads.get(record.owner_label, []) if live else []
    running = [(workload, pods) for workload, pods in workloads if workload["spec"]["replicas"]]
    ready = sum(is_ready(workload, pods) for workload, pods in running)
    if not live:
        health = "unknown"
    elif record.namespace not in live.namespaces:
        health = f"namespace {record.namespace} is missing"
    elif workloads and not running:
        health = "asleep"
    else:
        health = "healthy" if running and ready == len(running) else f"{ready} of {len(running)} ready"
    requests = [
        container.get("resources", {}).get("requests", {})
        for _, pods in workloads
        for pod in pods
        for container in pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
        if container in pod["spec"]["containers"] or container.get("restartPolicy")  # A sidecar.
    ]
    cpu, memory = (
        sum((parse_quantity(each.get(name, "0")) for each in requests), Decimal()) for name in ("cpu", "memory")
    )
    return Entry(
        stack.name,
        health,
        record.owner,
        record.config.get("branch"),
        record.state,
        record.expires,
        float(cpu),
        int(memory) >> 20,
        record.purpose,
        bool(record.expires and record.expires < datetime.now(UTC)),
    )
