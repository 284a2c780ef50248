"""A stack's game as it is in the cluster now."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property

from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.cluster.api.database import Database
from worldstack.cluster.api.keeper_status import running_pod, status_if_any
from worldstack.cluster.api.pods import PodIndex
from worldstack.cluster.rollout.readiness import await_workloads
from worldstack.cluster.rollout.stopping import force_old_pods_out, require_saving
from worldstack.errors import WorldstackError, listed
from worldstack.field_paths import value_at
from worldstack.k8s.game.waves import waves
from worldstack.k8s.helpers.postgres import VOLUME_FOLDER
from worldstack.k8s.objects.common import (
    COMPONENT_LABEL,
    HELPER_LABEL,
    INSTANCE_LABEL,
    OWNER_LABEL,
    PROJECT_LABEL,
    RESTARTS_ANNOTATION,
    SERVICE_LABEL,
    SHARD_LABEL,
    Manifest,
)
from worldstack.k8s.objects.declaration import MANAGER
from worldstack.planning.description import SCOPES_ANNOTATION
from worldstack.planning.plan import Plan
from worldstack.progress import Report
from worldstack.validation import choose_from

_RESTARTED_AT = "worldstack.dev/restarted-at"


class Deployed:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.name, self.namespace = plan, plan.sources.name, plan.namespace
        self.cluster = Cluster(plan.sources.tier.context)

    def owned(self, api_version: str, kind: str) -> list[Manifest]:
        return self.cluster.find(api_version, kind, self.namespace, f"{OWNER_LABEL}={self.plan.owner}")

    @cached_property
    def workloads(self) -> dict[str, Manifest]:
        """The Deployment of each instance and service, by ID, in the order of world.toml."""
        found = {
            name: each
            for each in self._deployments
            if (name := each["metadata"]["labels"].get(INSTANCE_LABEL) or each["metadata"]["labels"].get(SERVICE_LABEL))
        }
        if not found:
            raise WorldstackError(
                f"Stack {self.name} is not deployed in namespace {self.namespace} of {self.cluster.name}."
            )
        return {
            instance.id: found[instance.id] for instance in self.plan.world.instances if instance.id in found
        } | found

    @cached_property
    def helpers(self) -> dict[str, Manifest]:
        """The workloads of `nats`, `db`, `otel` and `gate`, as far as the stack runs them."""
        names = {"nats": "nats", "postgres": "db", "otel-collector": "otel", "gate": "gate"}
        found = [*self.owned("apps/v1", "StatefulSet"), *self._deployments]
        labelled = [(each["metadata"]["labels"], each) for each in found]
        return {
            names[labels[COMPONENT_LABEL]]: each
            for labels, each in labelled
            if HELPER_LABEL in labels and labels.get(COMPONENT_LABEL) in names
        }

    @cached_property
    def _deployments(self) -> list[Manifest]:
        return self.owned("apps/v1", "Deployment")

    @property
    def instances(self) -> list[str]:
        return [name for name, each in self.workloads.items() if INSTANCE_LABEL in each["metadata"]["labels"]]

    @property
    def database(self) -> Database | None:
        """The one that the stack runs itself: a provisioned one, or its `config_db` service."""
        if server := self.plan.helpers.db:
            selector = {HELPER_LABEL: server.name}
            return Database(self.cluster, self.namespace, selector, server.database, server.image, VOLUME_FOLDER)
        if service := self.plan.world.config_db:
            project = self.plan.world.project
            selector, image = {PROJECT_LABEL: project, SERVICE_LABEL: service.id}, self.image(service.id)
            return Database(self.cluster, self.namespace, selector, project, image, service.volume or "/tmp")
        return None

    @property
    def data_scopes(self) -> set[str]:
        """By its config, and as it was deployed, in case this checkout is another branch's."""
        scopes = set(self.plan.sources.settings.data_scopes)
        with suppress(ApiError):
            live = self.cluster.read(f"/api/v1/namespaces/{self.namespace}")
            scopes.update((value_at(live, ("metadata", "annotations", SCOPES_ANNOTATION)) or "").split(","))
        return scopes - {""}

    def select(self, name: str | None, *, services: bool = False, others: Sequence[str] = ()) -> list[str]:
        """One instance, or all of them. `game-*` is the pool of shard `game`, and `game` its first instance."""
        choices = list(self.workloads) if services else self.instances
        if name is None or name == "*":
            return self.instances
        pool = [
            each for each in self.instances if f"{self.workloads[each]['metadata']['labels'][SHARD_LABEL]}-*" == name
        ]
        if not pool and name not in choices:
            raise WorldstackError(f'Stack {self.name} runs no "{name}". {choose_from(name, [*choices, *others])}')
        return pool or [name]

    def select_to_replace(self, name: str | None) -> list[str]:
        """On a protected tier, a forgotten argument must not mean every world."""
        if name is None and self.plan.sources.tier.protected:
            raise WorldstackError(f"Stack {self.name} is protected. Name the instance to replace, or '*' for all.")
        return self.select(name)

    def image(self, name: str) -> str:
        return str(self.workloads[name]["spec"]["template"]["spec"]["containers"][0]["image"])

    def running_image(self, own: list[Manifest]) -> str | None:
        """After a failed release, that is not the Deployment's. `own` are the workload's pods."""
        pod = running_pod(self.cluster, own)
        return str(pod["spec"]["containers"][0]["image"]) if pod else None

    def is_stopped(self, name: str) -> bool:
        return not self.workloads[name]["spec"]["replicas"]

    def pods(self) -> dict[str, list[Manifest]]:
        index = PodIndex(self.cluster.find("v1", "Pod", self.namespace))
        return {name: index.of(workload) for name, workload in self.workloads.items()}

    def restart(self, names: Sequence[str], report: Report, force: bool = False) -> None:
        """In waves, stopping at the first failure. Like `kubectl rollout restart`, it marks each pod's template.

        With `force`, an old pod stops even if its world is not safe.
        """
        running = [self.workloads[name] for name in names if not self.is_stopped(name)]
        ids = {workload["metadata"]["name"]: name for name, workload in self.workloads.items()}
        for wave in waves(running):
            report(f"Restarting {', '.join(ids[each['metadata']['name']] for each in wave)}")
            mark = {"metadata": {"annotations": {_RESTARTED_AT: datetime.now(UTC).isoformat()}}}
            for workload in wave:
                if not force:
                    require_saving(self.cluster, workload, workload)
                self.cluster.merge(workload, {"spec": {"template": mark}}, fieldManager=f"{MANAGER}-restart")
            for workload in wave if force else []:
                force_old_pods_out(self.cluster, workload)
            list(await_workloads(self.cluster, wave, is_forced=force))

    def replacement_notices(self, saved_by: Mapping[str, str]) -> list[str]:
        """`saved_by` has each world that is to be replaced, with the image that saved its replacement, if known."""
        return [*self.other_image_notices(saved_by, {}), *self.other_world_notices(saved_by)]

    def other_image_notices(self, saved_by: Mapping[str, str], runs_next: Mapping[str, str]) -> list[str]:
        by_images: dict[tuple[str, str], list[str]] = {}
        for name, image in saved_by.items():
            if image not in ("", runs := runs_next.get(name) or self.image(name)):
                by_images.setdefault((image, runs), []).append(name)
        return [
            f"{listed(names)}: the world was saved by {image}, and would be opened by {runs}, which may not read it."
            for (image, runs), names in by_images.items()
        ]

    def other_world_notices(self, replaced: Container[str]) -> list[str]:
        others = [name for name in self.instances if name not in replaced]
        return [f"These worlds stay at the present, and may no longer match: {listed(others)}."] if others else []

    def force_notices(self, names: Sequence[str]) -> list[str]:
        """What a forced restart may lose of each world."""
        notices, own = [], self.pods()
        for name in [name for name in names if name in self.instances and not self.is_stopped(name)]:
            pod = running_pod(self.cluster, own[name])
            status = pod and status_if_any(self.cluster, pod)
            age = f", {status.unsaved_seconds:,} s ago" if status and status.is_playing else ""
            notices.append(f"{name} may lose all play since its last save{age}.")
        return notices

    def restart_notice(self, names: Sequence[str]) -> str:
        ways = {self.workloads[name]["metadata"].get("annotations", {}).get(RESTARTS_ANNOTATION) for name in names}
        if not ways <= {"unnoticed", "held"}:
            return f"This disconnects the players of {', '.join(names)} in stack {self.name}."
        return (
            f"This restarts {', '.join(names)} in stack {self.name}. Players' requests wait, and event streams "
            "must be reopened. Commands from other shards are dropped during the pause."
        )
