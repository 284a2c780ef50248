"""Every stack of the project, put together from the backend and the clusters when it is asked for."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

import pulumi
from pulumi import automation as auto

from worldstack.automation import engine
from worldstack.cluster.client import Cluster
from worldstack.cluster.pods import PodIndex
from worldstack.cluster.readiness import WORKLOAD_KINDS, is_ready
from worldstack.config.project import Project
from worldstack.config.record import Record
from worldstack.config.tiers import parse_tiers
from worldstack.errors import WorldstackError, warn
from worldstack.files import read_toml
from worldstack.k8s.declaration import owner_of
from worldstack.k8s.objects import OWNER_LABEL, Manifest
from worldstack.k8s.values import parse_quantity


@dataclass(frozen=True)
class Known:
    """What the backend holds of one stack."""

    name: str
    last_update: datetime | None
    record: Record | None = None
    attempt: Record | None = None

    @property
    def latest(self) -> Record | None:
        """Its last success, or its last try if it has had none."""
        return self.record or self.attempt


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


@dataclass
class _Live:
    """One cluster's share of the project."""

    namespaces: dict[str, str | None] = field(default_factory=dict)
    """Each one's owner label."""
    workloads: dict[str, list[tuple[Manifest, list[Manifest]]]] = field(default_factory=dict)
    """By owner label, each with its pods."""


def read_stacks(project: Project) -> list[Known]:
    """In one Pulumi run that reads them all, which is many times faster than a run for each."""
    with engine.explained():
        summaries = engine.workspace(project).list_stacks()
    found: dict[str, dict[str, Any]] = {}

    def read() -> None:
        for each in summaries:
            name = each.name if "/" in each.name else f"{pulumi.get_organization()}/{project.name}/{each.name}"
            pulumi.StackReference(name).outputs.apply(lambda outputs, key=each.name: found.update({key: outputs}))  # type: ignore[misc]

    if summaries:
        # The reader's own stack stays empty, so its passphrase protects nothing, but Pulumi wants one.
        variables = (
            {}
            if "PULUMI_CONFIG_PASSPHRASE_FILE" in os.environ
            else {"PULUMI_CONFIG_PASSPHRASE": os.environ.get("PULUMI_CONFIG_PASSPHRASE", "")}
        )
        options = auto.LocalWorkspaceOptions(env_vars=variables, pulumi_command=engine.pulumi_command())
        with engine.explained():
            auto.create_or_select_stack("reader", f"{project.name}-estate", read, opts=options).preview(parallel=64)
    return [_known(each, found.get(each.name, {})) for each in summaries]


def _known(summary: auto.StackSummary, outputs: dict[str, Any]) -> Known:
    try:
        record, attempt = (Record.from_output(outputs.get(key), summary.name) for key in ("record", "attempt"))
    except WorldstackError as error:
        warn(str(error))
        record = attempt = None
    return Known(summary.name, summary.last_update, record, attempt)


def list_estate(project: Project) -> list[Entry]:
    """Standing stacks and environments alike, and any namespace of this project that has lost its stack."""
    stacks = read_stacks(project)
    tiers = parse_tiers(read_toml(project.tiers_file), project.shown(project.tiers_file)).values()
    contexts = {each.latest.context for each in stacks if each.latest} | {
        tier.context for tier in tiers if tier.environments
    }
    clusters = {context: _look(context) for context in sorted(contexts)}
    entries = [_entry(each, clusters[each.latest.context] if each.latest else None) for each in stacks]
    owners = {owner_of(project.name, each.name) for each in stacks}
    orphans = {
        owner.removeprefix(f"{project.name}."): namespace
        for live in filter(None, clusters.values())
        for namespace, owner in live.namespaces.items()
        if owner and owner.startswith(f"{project.name}.") and owner not in owners
    }
    return entries + [Entry(stack, f"namespace {namespace} has no stack") for stack, namespace in orphans.items()]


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


def _entry(stack: Known, live: _Live | None) -> Entry:
    record = stack.latest
    if not record:
        return Entry(stack.name, "not deployed")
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
        for container in pod["spec"]["containers"]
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
    )
