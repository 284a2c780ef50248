"""The one path by which every component delivers its objects."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import pulumi

from worldstack.automation.pulumi.runtime import refuse_force, require_supported_provider, stop_quietly
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.apply.ownership import scaled_by_gate, seeded_for_dry_run
from worldstack.cluster.rollout.image_pull import PullTrials
from worldstack.cluster.rollout.migrations import migrate
from worldstack.cluster.rollout.password_rotation import admit_coming_login
from worldstack.cluster.rollout.readiness import DEFAULT_TIMEOUT, WORKLOAD_KINDS, follow_workloads
from worldstack.cluster.rollout.rehearsals import rehearse
from worldstack.cluster.rollout.sleep import await_gates_that_wake, wake_those_that_stay_awake
from worldstack.cluster.rollout.stopping import require_safe_update
from worldstack.components.hooks import Hooks
from worldstack.components.inputs import Inputs, then
from worldstack.components.providers import PROVIDER_VERSION, cluster_of
from worldstack.components.reporting import in_thread, plain_errors, progress
from worldstack.errors import WorldstackError, listed
from worldstack.history.routes import ROUTE_KINDS
from worldstack.k8s.game.waves import waves
from worldstack.k8s.keeper.gate import SLEEP_COMPONENT
from worldstack.k8s.objects.common import DATABASE_LABEL, INSTANCE_LABEL, Manifest, key_of
from worldstack.k8s.objects.declaration import declare, is_selected, owner_of, seeded_paths, without_seeds
from worldstack.k8s.objects.jobs import (
    MIGRATION_COMPONENT,
    REHEARSAL_COMPONENT,
    is_migration,
    is_of,
    is_rehearsal,
    runs_before_rollout,
)
from worldstack.merging import merge
from worldstack.names import digest, dns_label
from worldstack.options.delivery import DeliveryRules
from worldstack.options.helpers import HelperPlace

T = TypeVar("T")
_Resources = pulumi.Input[Sequence[pulumi.Resource]]

_BEFORE_WORKLOADS = (
    "Secret",
    "ConfigMap",
    "PersistentVolumeClaim",
    "NetworkPolicy",
    "ServiceAccount",
    "Role",
    "RoleBinding",
)


@dataclass(frozen=True)
class Delivery:
    """How a component's objects travel. Which cluster they reach is up to its provider, as for any resource."""

    rules: DeliveryRules = field(default_factory=DeliveryRules)
    owner: str | None = None
    """The label that marks the objects as ours. The default names the project, the stack and the component."""
    client_side_provider: pulumi.ProviderResource | None = None
    """For `rules.client_side`: a provider with server-side apply off, and the usual one's `cluster_identifier`."""
    timeout: float | None = DEFAULT_TIMEOUT
    """Seconds to wait for workloads that have not failed. None does not wait."""


class Component(pulumi.ComponentResource):
    ready: pulumi.Output[Self]
    """Resolves once the workloads run. Put it in `depends_on` to hold something back until then."""

    def __init__(self, name: str, delivery: Delivery | None, opts: pulumi.ResourceOptions | None, kind: str) -> None:
        super().__init__(f"worldstack:index:{kind}", name, None, opts)
        self._component_name = name
        self._kind = kind
        self._delivery = delivery or Delivery()
        self._inputs = Inputs()
        self._trials = PullTrials()
        self._left_out: frozenset[str] = frozenset()
        """The keys of the objects that are not registered. Workloads among them are still waited for."""
        self._has_new_login = False
        self._new_sleep_rules: Manifest | None = None
        self._scaled: pulumi.Output[Any] | None = None
        self._cluster = cluster_of(self.get_provider("kubernetes:core/v1:Service"))
        self._hooks = Hooks(self._cluster, self._inputs, self._before_update)

    def _declare(self, objects: Sequence[Manifest]) -> list[Manifest]:
        # A renamed component is a create and then a delete. With another owner, the create is refused.
        stack = owner_of(pulumi.get_project(), pulumi.get_stack())
        # Through the future, to shed the URN's dependency on us, which our children cannot have.
        default = self._inputs.add("owner", then(self.urn.future(), lambda urn: dns_label(f"{stack}.{digest(urn)}")))
        return declare(objects, self._delivery.owner or default, self._delivery.rules)

    def _deliver(self, declared: Sequence[Manifest]) -> None:
        """Register the objects as they are, and set `ready`. Each wave of workloads waits until the one before runs."""
        stop_quietly()
        with plain_errors():
            refuse_force()
            require_supported_provider()
            resources, last_wave = self._register_all(declared)
        delivered = self._once_running([], resources, last_wave)
        self.ready = then([delivered, *(each.urn for each in resources)], lambda _: self)

    def _register_all(self, declared: Sequence[Manifest]) -> tuple[list[pulumi.CustomResource], pulumi.Output[Any]]:
        """Returns the resources, and an Output that resolves once the last wave runs."""
        sleep_rules = [each for each in declared if is_of(each, SLEEP_COMPONENT)]
        objects = [each for each in declared if not (runs_before_rollout(each) or is_of(each, SLEEP_COMPONENT))]
        prerequisites = self._register_each([each for each in objects if each["kind"] in _BEFORE_WORKLOADS], [])
        others = [each for each in objects if each["kind"] not in (*_BEFORE_WORKLOADS, *ROUTE_KINDS, *WORKLOAD_KINDS)]
        resources = prerequisites + self._register_each(others, [])
        workloads = [each for each in objects if each["kind"] in WORKLOAD_KINDS]

        # A workload depends on `next_may_start`. It always holds the prerequisites, but resolves later for each step.
        next_may_start = pulumi.Output.from_input(prerequisites)
        if any(map(runs_before_rollout, declared)):
            database = [each for each in workloads if DATABASE_LABEL in each["metadata"]["labels"]]
            workloads = [each for each in workloads if each not in database]
            servers = self._register_each(database, prerequisites)
            resources += servers
            next_may_start = self._once_running(database, prerequisites + servers, prerequisites)
        if any(map(is_rehearsal, declared)):
            next_may_start = self._once_rehearsed(declared, prerequisites, next_may_start)
        if any(map(is_migration, declared)):
            next_may_start = self._once_migrated(declared, next_may_start)

        # A new route may lead to a gate that is yet to start, and that never starts if the release is refused.
        routes_may_change = then(next_may_start, lambda _: [])
        resources += self._register_each([each for each in objects if each["kind"] in ROUTE_KINDS], routes_may_change)

        # A release that is refused must leave the gate waking the same instances.
        rules = self._register_each(sleep_rules, routes_may_change)
        resources += rules
        if rules:
            next_may_start = self._once_running([], rules, next_may_start)

        all_waves = waves(workloads)
        for number, wave in enumerate(all_waves, start=1):
            registered = self._register_each(wave, next_may_start)
            resources += registered
            title = f"Wave {number} of {len(all_waves)}" if self._kind == "Game" else ""
            next_may_start = self._once_running(wave, registered, prerequisites, title, after=next_may_start)
        return resources, self._once_gates_know(next_may_start)

    def _once_gates_know(self, value: pulumi.Output[Any]) -> pulumi.Output[Any]:
        async def run(known: Sequence[Any]) -> None:
            if self._new_sleep_rules and self._delivery.timeout is not None:
                await in_thread(await_gates_that_wake, known[0], self._new_sleep_rules)

        if pulumi.runtime.is_dry_run():
            return value
        return then([self._cluster, value], run).apply(lambda _: value)

    def _once_running(
        self, workloads: Sequence[Manifest], resources: Sequence[Any], value: Any, title: str = "", after: Any = None
    ) -> pulumi.Output[Any]:
        """`value`, once `after` has resolved, the resources are delivered and the workloads run."""
        if pulumi.runtime.is_dry_run():
            return pulumi.Output.from_input(value)
        # Not an `apply` on the resources, or the state would list all of one wave under each instance of the next.
        return then(self._wait(workloads, resources, title, after), lambda _: pulumi.Output.from_input(value))

    def _once_rehearsed(
        self, declared: Sequence[Manifest], prerequisites: Sequence[Any], value: pulumi.Output[Any]
    ) -> pulumi.Output[Any]:
        async def run(known: Sequence[Any]) -> None:
            cluster, metadata, _ = known
            objects = await self._inputs.resolved([each for each in declared if is_of(each, REHEARSAL_COMPONENT)])
            if not _is_mocked([metadata]):
                await in_thread(rehearse, cluster, objects, progress())

        if pulumi.runtime.is_dry_run():
            return value
        inputs = [self._cluster, prerequisites[0].metadata, value]
        return then(inputs, run).apply(lambda _: value)

    def _once_migrated(self, declared: Sequence[Manifest], value: pulumi.Output[Any]) -> pulumi.Output[Any]:
        """The Job is no resource of Pulumi's, which would neither run a failed one again nor keep an old one."""
        mark, job = (each for each in declared if is_of(each, MIGRATION_COMPONENT))

        async def run(known: Sequence[Any]) -> None:
            cluster, filled_job, filled_mark, _ = known
            await in_thread(migrate, cluster, filled_job, filled_mark, progress())

        if pulumi.runtime.is_dry_run():
            return value
        inputs = [self._cluster, self._inputs.filled(job), self._inputs.filled(mark), value]
        return then(inputs, run).apply(lambda _: value)

    def run_after(self, after: pulumi.Output[Any], work: Callable[..., object], helper: HelperPlace) -> None:
        """Call `work(cluster, helper)` once `after` resolves, and hold `ready` back until it is done.

        It is not called in a preview, or by a component that does not wait.
        """

        async def run(known: Sequence[Any]) -> Component:
            cluster, namespace, _ = known
            await in_thread(work, cluster, helper.model_copy(update={"namespace": namespace}))
            return self

        if not pulumi.runtime.is_dry_run() and self._delivery.timeout is not None:
            self.ready = then([self._cluster, self._inputs.filled(helper.namespace), after], run)

    def _once_ready(self, value: pulumi.Input[T]) -> pulumi.Output[T]:
        return self.ready.apply(lambda _: pulumi.Output.from_input(value))

    def _register_each(self, objects: Sequence[Manifest], after: _Resources) -> list[pulumi.CustomResource]:
        return [self._register(each, after) for each in objects if key_of(each) not in self._left_out]

    def _register(self, manifest: Manifest, after: _Resources) -> pulumi.CustomResource:
        client_side = is_selected(manifest, self._delivery.rules.client_side)
        if client_side and not self._delivery.client_side_provider:
            raise WorldstackError(f"{key_of(manifest)} is listed in client_side, which needs a client_side_provider.")
        group, _, version = manifest["apiVersion"].rpartition("/")
        token = f"kubernetes:{group or 'core'}/{version}:{manifest['kind']}"
        name = f"{self._component_name}/{manifest['metadata']['name']}"
        options = pulumi.ResourceOptions(
            parent=self,
            provider=self._delivery.client_side_provider if client_side else None,
            version=PROVIDER_VERSION,
            depends_on=after,
            hooks=self._hooks.bind(token, name, manifest, client_side),
            # After a `kubectl apply`, an annotation holds a copy of the data.
            additional_secret_outputs=["data", "metadata"] if manifest["kind"] == "Secret" else None,
        )
        # The SDK's typed classes would send the same, after a second of imports.
        return pulumi.CustomResource(token, name, self._properties(manifest), options)

    def _properties(self, manifest: Manifest) -> dict[str, Any]:
        properties = dict(self._inputs.filled(without_seeds(manifest)))
        if "spec" in properties and seeded_paths(manifest) and pulumi.runtime.is_dry_run():
            place = [self._cluster, self._inputs.filled(_identity(manifest))]
            live = then(place, lambda known: in_thread(_if_readable, *known))
            properties["spec"] = then(live, lambda it: self._inputs.filled(seeded_for_dry_run(manifest, it))["spec"])
        if _takes_replicas(manifest) and pulumi.runtime.is_dry_run():
            properties["metadata"] = self._metadata_for_dry_run(manifest)
        return properties

    def _metadata_for_dry_run(self, shard: Manifest) -> pulumi.Output[Any]:
        """An update first drops the gate's claim on the replicas. A preview cannot, so its dry run has to force."""
        if self._scaled is None:
            place = [self._cluster, self._inputs.filled(shard["metadata"]["namespace"])]
            self._scaled = then(place, lambda known: in_thread(scaled_by_gate, *known))
        forcing = merge(shard["metadata"], {"annotations": {"pulumi.com/patchForce": "true"}})
        name = shard["metadata"]["name"]
        return then(self._scaled, lambda scaled: self._inputs.filled(forcing if name in scaled else shard["metadata"]))

    def _before_update(self, cluster: Cluster, manifest: Manifest) -> None:
        if self._kind in ("Postgres", "Nats") and manifest["kind"] == "Secret":
            self._has_new_login = admit_coming_login(cluster, manifest)
        if manifest["kind"] == "ConfigMap" and is_of(manifest, SLEEP_COMPONENT):
            wake_those_that_stay_awake(cluster, manifest)
            self._new_sleep_rules = manifest
        if manifest["kind"] not in WORKLOAD_KINDS:
            return
        if live := cluster.get(manifest):
            self._trials.require_pullable(cluster, without_seeds(manifest), live)
            require_safe_update(cluster, manifest, live)

    async def _wait(self, workloads: Sequence[Manifest], resources: Sequence[Any], title: str, after: Any) -> object:
        # A wave that is wholly left out has no resource to hold it, and the waves after it, behind the earlier steps.
        await pulumi.Output.from_input(after).future()
        metadata = await asyncio.gather(*(resource.metadata.future() for resource in resources))
        if None in metadata:  # Pulumi skipped one, as it does with --target.
            return pulumi.UNKNOWN
        if not workloads or self._delivery.timeout is None or _is_mocked(metadata):
            return None

        cluster = await self._cluster.future()
        identities = await self._inputs.resolved([_identity(each) for each in workloads])
        assert cluster
        report = progress()
        looks = follow_workloads(cluster, identities or [], self._delivery.timeout, report=report)
        is_first_look = True
        # Each look has a thread of its own, so that no thread outlasts a program that has failed.
        while (look := await in_thread(lambda: next(looks, None))) is not None:
            if title and is_first_look and look.waiting:
                report(f"{title}: waiting for {listed(look.waiting)}")
            for key in look.started:
                report(f"{key} is ready")
            is_first_look = False
        return None


def _takes_replicas(manifest: Manifest) -> bool:
    """Whether it is an instance's Deployment that may not sleep, though it may have done."""
    is_instance = manifest["kind"] == "Deployment" and INSTANCE_LABEL in manifest["metadata"]["labels"]
    return is_instance and "replicas" in manifest["spec"]


def _is_mocked(metadata: Sequence[Any]) -> bool:
    """Whether Pulumi's mocks have made these objects. There is then no cluster to ask."""
    return not all("uid" in each for each in metadata)


def _identity(manifest: Manifest) -> Manifest:
    metadata = {key: value for key, value in manifest["metadata"].items() if key in ("name", "namespace")}
    return {"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "metadata": metadata}


def _if_readable(cluster: Cluster, manifest: Manifest) -> Manifest | None:
    """Where we cannot read it, the provider makes no dry run either, so it is shown as one that exists."""
    try:
        return cluster.get(manifest)
    except WorldstackError:
        return {"metadata": {}}
