"""How workloads are named and labelled, and the Deployment of a shard instance or a service."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from worldstack.k8s.objects.common import COMPONENT_LABEL, PROJECT_LABEL, SEEDS_ANNOTATION, Manifest, metadata
from worldstack.k8s.objects.pods import disruption_budget
from worldstack.names import dns_label
from worldstack.options.workloads import InstanceOptions, ServiceOptions, WorkloadOptions
from worldstack.world import World

KEEPER_CONTAINER = "keeper"
IMAGE_VARIABLE = "WORLDSTACK_IMAGE"
SETTLE_SECONDS = 2
"""How long a pod must stay ready to count. A shard opens its port before it restores, and may still exit after that."""

RECREATE = {"type": "Recreate"}
ROLLING = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}


@dataclass(frozen=True)
class Identity:
    """How one workload's objects are named and found."""

    name: str
    namespace: str
    selector: dict[str, str]
    labels: dict[str, str]

    def metadata(self, annotations: Mapping[str, str] | None = None) -> Manifest:
        return metadata(self.name, self.namespace, self.labels, annotations)


def instance_name(world: World, instance_id: str) -> str:
    # The suffix keeps a shard called `db` or `meta-service` apart from the helpers and services.
    return dns_label(f"{world.project}-{instance_id}-shard")


def game_labels(world: World, component: str, name: str) -> dict[str, str]:
    return {
        "app.kubernetes.io/name": name,
        "app.kubernetes.io/part-of": world.project,
        COMPONENT_LABEL: component,
        PROJECT_LABEL: world.project,
    }


def eviction_annotations(settings: WorkloadOptions) -> dict[str, str]:
    annotations = {}
    if settings.eviction in ("avoid", "block"):
        annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "false"
    if settings.eviction == "block":  # Not for `avoid`, since Karpenter would keep the pod even in a drain.
        annotations["karpenter.sh/do-not-disrupt"] = "true"
    return annotations


def deployment(
    identity: Identity,
    settings: InstanceOptions | ServiceOptions,
    template: Manifest,
    replicas: int,
    strategy: Manifest,
) -> list[Manifest]:
    """The Deployment, and the budget that guards it if its eviction is blocked."""
    annotations = dict(settings.annotations)
    if settings.seed:
        annotations[SEEDS_ANNOTATION] = ",".join(_seeded_paths(settings.seed, template["spec"]))
    workload = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": identity.metadata(annotations),
        "spec": {
            "replicas": replicas,
            "strategy": strategy,
            "minReadySeconds": SETTLE_SECONDS,
            "revisionHistoryLimit": 2,
            "selector": {"matchLabels": dict(identity.selector)},
            "template": template,
        },
    }
    if settings.eviction != "block":
        return [workload]
    return [workload, disruption_budget(identity.name, identity.namespace, identity.selector, max_unavailable=0)]


def _seeded_paths(fields: Sequence[str], pod_spec: Manifest) -> list[str]:
    paths = []
    if "image" in fields:
        main = pod_spec["containers"][0]["name"]
        paths.append(f"spec.template.spec.containers[{main}].image")
        if has_keeper(pod_spec):
            # The keeper's variable is seeded with the image, or a new tag would restart the pod for nothing.
            paths.append(f"spec.template.spec.initContainers[{KEEPER_CONTAINER}].env[{IMAGE_VARIABLE}]")
    if "replicas" in fields:
        paths.append("spec.replicas")
    return paths


def has_keeper(pod_spec: Manifest) -> bool:
    return any(each["name"] == KEEPER_CONTAINER for each in pod_spec.get("initContainers", []))
