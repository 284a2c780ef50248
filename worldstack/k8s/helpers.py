"""What the NATS, Postgres and collector helpers share."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from worldstack.errors import refuse
from worldstack.k8s.network import Callers
from worldstack.k8s.objects import COMPONENT_LABEL, HELPER_LABEL, Manifest, metadata, present
from worldstack.k8s.pods import PodOptions, Resources, VolumeOptions, volume_claim
from worldstack.k8s.values import Label, matching
from worldstack.k8s.workloads import Identity
from worldstack.validation import Model

MAX_NAME = 52
"""A StatefulSet's name and an 11-character suffix must fit in a label."""

NO_CLASS = "declared-by-worldstack"
"""Of the claim that a StatefulSet makes in place of one that was deleted. It is never bound."""

HelperName = Annotated[
    str, matching(r"[a-z]([-a-z0-9]{0,50}[a-z0-9])?", f"a lowercase name of at most {MAX_NAME} characters")
]


class HelperSettings(Model):
    resources: Resources = Field(default_factory=Resources)

    def resources_over(self, defaults: Manifest) -> Manifest:
        refuse("provisioned", [f"resources: {fault}" for fault in self.resources.faults()])
        return self.resources.over(defaults)


class PasswordSettings(Model):
    password_generation: Annotated[int, Field(ge=1)] = 1
    """Raise it for a new password. The old one works until its last user has been handed over."""
    keep_old_password: bool = True
    """False ends the old password once this stack's pods have the new one, whoever else still uses it."""


class HelperPlace(Model):
    name: HelperName
    namespace: Label
    pods: PodOptions = Field(default_factory=PodOptions)
    callers: Callers | None = None
    """Adds a NetworkPolicy that lets only these connect from other namespaces."""
    stopped: bool = False
    """Keep the objects and data, but run no pod."""

    @property
    def host(self) -> str:
        return f"{self.name}.{self.namespace}.svc"

    def identity(self, component: str) -> Identity:
        selector = {HELPER_LABEL: self.name}
        labels = self.pods.labels | {"app.kubernetes.io/name": component, COMPONENT_LABEL: component} | selector
        return Identity(self.name, self.namespace, selector, labels)


def helper_service(identity: Identity, ports: Mapping[str, int], name: str | None = None, **spec: object) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(name or identity.name, identity.namespace, identity.labels),
        "spec": {
            "selector": dict(identity.selector),
            "ports": [{"name": label, "port": port, "targetPort": port} for label, port in ports.items()],
            **spec,
        },
    }


def stateful_set(
    place: HelperPlace, identity: Identity, template: Manifest, volume: VolumeOptions, members: int, service: str
) -> list[Manifest]:
    """A StatefulSet whose pods mount `data`, and the claims that they get.

    The claims are objects of their own, under the names that the StatefulSet looks for. Its own claim template can
    never change, so with the size in it, growing a volume would mean replacing the StatefulSet.
    """
    claims = [
        volume_claim(f"data-{identity.name}-{n}", identity.namespace, identity.selector, volume) for n in range(members)
    ]
    unused_template = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data"},
        # No class can satisfy this, so a claim that was deleted by hand stops the pod instead of coming back empty.
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": NO_CLASS,
            "volumeMode": "Filesystem",
            "resources": {"requests": {"storage": "1Gi"}},
        },
        # This list is atomic, so it spells out the server's defaults to compare equal with itself.
        "status": {"phase": "Pending"},
    }
    workload = {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": identity.metadata(place.pods.annotations),
        "spec": present(
            replicas=0 if place.stopped else members,
            serviceName=service,
            # In order, a broken pod would also block the update that mends it.
            podManagementPolicy="Parallel",
            selector={"matchLabels": dict(identity.selector)},
            template=template,
            volumeClaimTemplates=[unused_template],
        ),
    }
    return [*claims, workload]
