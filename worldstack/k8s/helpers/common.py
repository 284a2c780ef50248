"""What the NATS, Postgres and collector helpers share."""

from collections.abc import Mapping

from worldstack.k8s.objects.common import COMPONENT_LABEL, HELPER_LABEL, Manifest, metadata, present
from worldstack.k8s.objects.pods import volume_claim
from worldstack.k8s.objects.workloads import Identity
from worldstack.options.helpers import HelperPlace
from worldstack.options.pods import VolumeOptions

NO_CLASS = "declared-by-worldstack"
"""The storage class of the claim that a StatefulSet makes in place of one that was deleted. It is never bound."""


def helper_identity(place: HelperPlace, component: str) -> Identity:
    selector = {HELPER_LABEL: place.name}
    labels = place.pods.labels | {"app.kubernetes.io/name": component, COMPONENT_LABEL: component} | selector
    return Identity(place.name, place.namespace, selector, labels)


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
