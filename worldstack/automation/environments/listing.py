"""Every stack of the project, put together from the backend and the clusters when it is asked for."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from worldstack.automation.environments.retirements import Retirement, retirements
from worldstack.automation.estate import KnownStack, read_stacks
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.pods import PodIndex
from worldstack.cluster.rollout.readiness import WORKLOAD_KINDS, is_ready
from worldstack.errors import WorldstackError, warn
from worldstack.history.record import Record
from worldstack.inputs.project import Project
from worldstack.inputs.tiers import read_tiers
from worldstack.k8s.objects.amounts import Amounts, pod_amounts
from worldstack.k8s.objects.common import INSTANCE_LABEL, OWNER_LABEL, Manifest, is_asleep
from worldstack.k8s.objects.declaration import owner_of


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
    asleep: list[str] = field(default_factory=list)
    """The instances that have given up their pods until they are used."""


@dataclass(frozen=True)
class _Workload:
    manifest: Manifest
    pods: list[Manifest]


@dataclass
class _ClusterView:
    """What one cluster has of the project."""

    namespaces: dict[str, str | None] = field(default_factory=dict)
    """The owner label of each."""
    workloads: dict[str, list[_Workload]] = field(default_factory=dict)
    """By owner label."""


def list_estate(project: Project, *, with_retired: bool = False) -> list[Entry]:
    """Standing stacks and environments alike, and any namespace of this project that has lost its stack."""
    stacks = read_stacks(project)
    views = {context: _view_of(context) for context in _contexts(project, stacks)}
    entries = []
    for stack in stacks:
        if record := stack.history.latest:
            entries.append(_entry(stack.name, record, views[record.context]))
        else:
            entries.append(Entry(stack.name, "not deployed, or under another key"))
    entries += _orphans(project, stacks, [view for view in views.values() if view])
    if with_retired:
        existing = {entry.stack for entry in entries}
        entries += [_retired_entry(each) for each in retirements(project) if each.stack not in existing]
    return entries


def _contexts(project: Project, stacks: list[KnownStack]) -> list[str]:
    """Where the stacks are, and where environments may have left something."""
    contexts = {stack.history.latest.context for stack in stacks if stack.history.latest}
    hosts = [tier for tier in read_tiers(project).values() if tier.environments]
    if len(hosts) > 1:
        hosts = [tier for tier in hosts if not tier.load]  # CI has no laptop's cluster.
    return sorted(contexts | {tier.context for tier in hosts})


def _view_of(context: str) -> _ClusterView | None:
    try:
        cluster = Cluster(context)
        namespaces = cluster.find("v1", "Namespace", None)
        pods = cluster.find("v1", "Pod", None, "app.kubernetes.io/component")
        workloads = [each for kind in WORKLOAD_KINDS for each in cluster.find("apps/v1", kind, None, OWNER_LABEL)]
    except WorldstackError as error:
        warn(str(error))
        return None

    view = _ClusterView()
    for namespace in namespaces:
        view.namespaces[namespace["metadata"]["name"]] = namespace["metadata"].get("labels", {}).get(OWNER_LABEL)
    pods_by_namespace: dict[str, list[Manifest]] = {}
    for pod in pods:
        pods_by_namespace.setdefault(pod["metadata"]["namespace"], []).append(pod)
    indexes = {name: PodIndex(pods_by_namespace.get(name, [])) for name in view.namespaces}
    for workload in workloads:
        metadata = workload["metadata"]
        try:
            own_pods = indexes[metadata["namespace"]].of(workload)
        except KeyError:  # Its namespace is newer than our list, or it is an extra object of another shape.
            continue
        view.workloads.setdefault(metadata["labels"][OWNER_LABEL], []).append(_Workload(workload, own_pods))
    return view


def _entry(stack: str, record: Record, view: _ClusterView | None) -> Entry:
    workloads = view.workloads.get(record.owner_label, []) if view else []
    amounts = sum((pod_amounts(pod["spec"], {}) for workload in workloads for pod in workload.pods), Amounts())
    sleepers = [each.manifest for each in workloads if is_asleep(each.manifest)]
    return Entry(
        stack=stack,
        health=_health(record, view, workloads),
        owner=record.owner,
        branch=record.config.get("branch"),
        state=record.state,
        expires=record.expires,
        cpu=amounts["requests.cpu"] / 1000,
        memory=amounts["requests.memory"] // 1000 // 2**20,
        purpose=record.purpose,
        is_expired=bool(record.expires and record.expires < datetime.now(UTC)),
        asleep=sorted(each["metadata"]["labels"][INSTANCE_LABEL] for each in sleepers),
    )


def _health(record: Record, view: _ClusterView | None, workloads: list[_Workload]) -> str:
    if not view:
        return "unknown"
    if record.namespace not in view.namespaces:
        return f"namespace {record.namespace} is missing"
    running = [each for each in workloads if each.manifest["spec"]["replicas"]]
    if workloads and not running:
        return "asleep"
    ready = [each for each in running if is_ready(each.manifest, each.pods)]
    if running and len(ready) == len(running):
        return "healthy"
    return f"{len(ready)} of {len(running)} ready"


def _orphans(project: Project, stacks: list[KnownStack], views: list[_ClusterView]) -> list[Entry]:
    """The project's namespaces whose stack is not in the backend."""
    prefix = f"{project.name}."
    known_owners = {owner_of(project.name, stack.name) for stack in stacks}
    namespaces = {}
    for view in views:
        for namespace, owner in view.namespaces.items():
            if owner and owner.startswith(prefix) and owner not in known_owners:
                namespaces[owner.removeprefix(prefix)] = namespace
    return [Entry(stack, f"namespace {namespace} has no stack") for stack, namespace in namespaces.items()]


def _retired_entry(retirement: Retirement) -> Entry:
    return Entry(
        stack=retirement.stack,
        health="removed",
        owner=retirement.owner,
        branch=retirement.branch,
        state="retired",
        retired=datetime.fromisoformat(retirement.time),
        reason=retirement.reason,
    )
