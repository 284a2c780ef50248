"""A stack's game as it is in the cluster now."""

from collections.abc import Callable, Sequence
from functools import cached_property

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.cluster.api.database import Database
from worldstack.cluster.api.keeper_status import running_pod
from worldstack.cluster.rollout.gates import await_replicas
from worldstack.errors import WorldstackError
from worldstack.field_paths import value_at
from worldstack.k8s.keeper.gate import gate_name
from worldstack.k8s.objects.common import (
    COMPONENT_LABEL,
    HELPER_LABEL,
    INSTANCE_LABEL,
    OWNER_LABEL,
    PROJECT_LABEL,
    SERVICE_LABEL,
    SHARD_LABEL,
    Manifest,
    is_asleep,
    is_paused,
    may_sleep,
)
from worldstack.planning.description import SCOPES_ANNOTATION
from worldstack.planning.plan import Plan
from worldstack.validation import choose_from

_HELPER_NAMES = {"nats": "nats", "postgres": "db", "otel-collector": "otel", "gate": "gate"}
"""What commands call each helper, by its component label."""


def means_all(instance: str | None) -> bool:
    return instance in (None, "*")


class Deployed:
    """It reads the stack's workloads once, so make a new one for each command."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.name = plan.sources.name
        self.namespace = plan.namespace
        self.cluster = Cluster(plan.sources.tier.context)

    def owned(self, api_version: str, kind: str) -> list[Manifest]:
        return self.cluster.find(api_version, kind, self.namespace, f"{OWNER_LABEL}={self.plan.owner}")

    def cron_jobs(self, component: str) -> list[Manifest]:
        return [each for each in self.owned("batch/v1", "CronJob") if _labels(each).get(COMPONENT_LABEL) == component]

    def require_deployed(self) -> None:
        if not any(map(_workload_id, self._deployments)):
            raise WorldstackError(
                f"Stack {self.name} is not deployed in namespace {self.namespace} of {self.cluster.name}."
            )

    def has_workload(self, name: str) -> bool:
        """Unlike `workloads`, this also answers after a first deploy that failed before it made any."""
        return name in map(_workload_id, self._deployments)

    @cached_property
    def workloads(self) -> dict[str, Manifest]:
        """The Deployment of each instance and service, by ID. The instances come first, in the order of world.toml."""
        self.require_deployed()
        found = {_workload_id(each): each for each in self._deployments if _workload_id(each)}
        in_order = {each.id: found[each.id] for each in self.plan.world.instances if each.id in found}
        return in_order | found

    @cached_property
    def helpers(self) -> dict[str, Manifest]:
        """The workloads of `nats`, `db`, `otel` and `gate`, as far as the stack runs them."""
        found = {}
        for workload in [*self.owned("apps/v1", "StatefulSet"), *self._deployments]:
            labels = _labels(workload)
            if HELPER_LABEL in labels and labels.get(COMPONENT_LABEL) in _HELPER_NAMES:
                found[_HELPER_NAMES[labels[COMPONENT_LABEL]]] = workload
        return found

    @cached_property
    def _deployments(self) -> list[Manifest]:
        return self.owned("apps/v1", "Deployment")

    @property
    def instances(self) -> list[str]:
        return [name for name, workload in self.workloads.items() if INSTANCE_LABEL in _labels(workload)]

    @property
    def database(self) -> Database | None:
        """The one that the stack runs itself: a provisioned one, or its `config_db` service."""
        if server := self.plan.helpers.db:
            labels = {HELPER_LABEL: server.name}
            return Database(self.cluster, self.namespace, labels, server.database, server.image)
        if service := self.plan.world.config_db:
            project = self.plan.world.project
            labels = {PROJECT_LABEL: project, SERVICE_LABEL: service.id}
            return Database(self.cluster, self.namespace, labels, project, self.image(service.id))
        return None

    @property
    def data_scopes(self) -> set[str]:
        """Those of its config, and those that it was deployed with, in case this checkout is another branch's."""
        configured = set(self.plan.sources.settings.data_scopes)
        try:
            namespace = self.cluster.read(f"/api/v1/namespaces/{self.namespace}")
        except ApiError:
            return configured  # Someone confined to a namespace may not be allowed to read the Namespace itself.
        deployed = value_at(namespace, ("metadata", "annotations", SCOPES_ANNOTATION))
        if not deployed:
            return configured
        return configured | set(deployed.split(","))

    def select(self, name: str | None, *, services: bool = False, others: Sequence[str] = ()) -> list[str]:
        """Find the instances that a command's argument means.

        `game-*` is the pool of shard `game`, and `game` is its first instance. With `services`, a service may be named.
        `others` are further names for the error to suggest.
        """
        if name is None or means_all(name):
            return self.instances
        pool = [each for each in self.instances if name == f"{self.shard_of(each)}-*"]
        if pool:
            return pool
        choices = list(self.workloads) if services else self.instances
        if name not in choices:
            raise WorldstackError(f'Stack {self.name} runs no "{name}". {choose_from(name, [*choices, *others])}')
        return [name]

    def select_to_replace(self, name: str | None) -> list[str]:
        """Like `select`, but on a protected tier a forgotten argument does not mean every world."""
        if name is None and self.plan.sources.tier.protected:
            raise WorldstackError(f"Stack {self.name} is protected. Name the instance to replace, or '*' for all.")
        return self.select(name)

    def shard_of(self, instance: str) -> str:
        return _labels(self.workloads[instance])[SHARD_LABEL]

    def image(self, name: str) -> str:
        return main_image(self.workloads[name]["spec"]["template"])

    def running_image(self, own: list[Manifest]) -> str | None:
        """Find the image that runs among a workload's pods. After a failed release, it is not the Deployment's."""
        pod = running_pod(self.cluster, own)
        return main_image(pod) if pod else None

    def is_stopped(self, name: str) -> bool:
        """Whether its config stops it."""
        return not (self.workloads[name]["spec"]["replicas"] or self.is_paused(name) or self.may_sleep(name))

    def may_sleep(self, name: str) -> bool:
        return name in self.workloads and may_sleep(self.workloads[name])

    def is_asleep(self, name: str) -> bool:
        return is_asleep(self.workloads[name])

    @property
    def has_paused_workloads(self) -> bool:
        return any(map(self.is_paused, self.workloads))

    def is_paused(self, name: str) -> bool:
        return is_paused(self.workloads[name])

    def await_gates(self, has_obeyed: Callable[[Manifest], bool], done: str) -> None:
        await_replicas(self.cluster, self.namespace, gate_name(self.plan.world), has_obeyed, done)

    def pods(self) -> dict[str, list[Manifest]]:
        """Read the pods of each instance and service."""
        index = pods.PodIndex(pods.find(self.cluster, self.namespace))
        return {name: index.of(workload) for name, workload in self.workloads.items()}


def main_image(pod: Manifest) -> str:
    """Give the image of the first container of a pod, or of a pod's template."""
    return str(pod["spec"]["containers"][0]["image"])


def _labels(manifest: Manifest) -> dict[str, str]:
    labels: dict[str, str] = manifest["metadata"]["labels"]
    return labels


def _workload_id(deployment: Manifest) -> str:
    """Give the ID of its instance or service. A helper has none."""
    labels = _labels(deployment)
    return labels.get(INSTANCE_LABEL) or labels.get(SERVICE_LABEL, "")
