"""Pods that pass the `restricted` Pod Security level, placed as the options say."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import Field

from worldstack.k8s.objects import REVISION_ANNOTATION, Manifest, metadata, present
from worldstack.k8s.values import LabelValue, MetadataKey, ObjectName, Quantity, SecretRef, parse_quantity
from worldstack.names import dns_label
from worldstack.validation import Model

NOBODY = 65534


class Toleration(Model):
    key: str | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    tolerationSeconds: int | None = None  # noqa: N815


class PodOptions(Model):
    """Where pods run, and as whom."""

    pull_secrets: list[ObjectName] = Field(default_factory=list)
    """Secrets for pulling images."""
    service_account: ObjectName | None = None
    """An existing service account. Its API token is not mounted; cloud identities bring their own."""
    node_selector: dict[MetadataKey, LabelValue] = Field(default_factory=dict)
    tolerations: list[Toleration] = Field(default_factory=list)
    """As Kubernetes writes them."""
    labels: dict[MetadataKey, LabelValue] = Field(default_factory=dict)
    """For the pods, and the workloads and Services around them."""
    annotations: dict[MetadataKey, str] = Field(default_factory=dict)
    """For the pods and their workloads."""


class Resources(Model):
    """Quantities as Kubernetes writes them, such as `cpu = "500m"` and `memory = "1Gi"`."""

    requests: dict[MetadataKey, Quantity] = Field(default_factory=dict)
    limits: dict[MetadataKey, Quantity] = Field(default_factory=dict)


class VolumeOptions(Model):
    storage_size: Quantity = "10Gi"
    """Size of the volume. It can grow if the storage class allows that."""
    storage_class: ObjectName | None = None
    """The default is the cluster's."""


Seconds = Annotated[int, Field(ge=0, le=86400)]


def literal(text: str) -> str:
    """Protect text from Kubernetes, which expands `$(NAME)` and halves `$$` in variables and commands."""
    return text.replace("$", "$$")


def environment(variables: Mapping[str, str | SecretRef]) -> list[Manifest]:
    return [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": value.name, "key": value.key}}}
        if isinstance(value, SecretRef)
        else present(name=name, value=literal(value))
        for name, value in sorted(variables.items())  # Or a file's lines in another order would restart the pod.
    ]


def field_variable(name: str, field_path: str) -> Manifest:
    # The server would default apiVersion, and a default inside this atomic value makes a seed conflict with us.
    return {"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": field_path}}}


def revisions(variables: Mapping[str, str | SecretRef]) -> dict[str, str]:
    return {
        REVISION_ANNOTATION + dns_label(name.lower().replace("_", "-"), 40): value.revision
        for name, value in variables.items()
        if isinstance(value, SecretRef) and value.revision
    }


def go_memory_limit(resources: Manifest) -> dict[str, str]:
    """Has a Go server collect garbage before the kernel kills it."""
    limit = resources.get("limits", {}).get("memory")
    return {"GOMEMLIMIT": f"{int(parse_quantity(limit)) * 8 // 10 >> 20}MiB"} if limit else {}


def container(name: str, image: str, *, read_only: bool = True, **fields: object) -> Manifest:
    return {
        "name": name,
        "image": image,
        # Also for `latest`: a restart must not change which code opens a world.
        "imagePullPolicy": "IfNotPresent",
        **present(**fields),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": read_only,
        },
    }


def pod_template(
    options: PodOptions,
    labels: Mapping[str, str],
    containers: Sequence[Manifest],
    *,
    user: int = NOBODY,
    annotations: Mapping[str, str] | None = None,
    sysctls: Sequence[Manifest] | None = None,
    **spec: object,
) -> Manifest:
    return {
        "metadata": present(
            labels={**options.labels, **labels}, annotations={**(annotations or {}), **options.annotations}
        ),
        "spec": {
            "automountServiceAccountToken": False,
            # Links would put NATS_PORT and its like into every container's environment.
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": user,
                "runAsGroup": user,
                "fsGroup": user,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
                **present(sysctls=sysctls),
            },
            "containers": list(containers),
            **present(
                serviceAccountName=options.service_account,
                imagePullSecrets=[{"name": name} for name in options.pull_secrets],
                nodeSelector=dict(options.node_selector),
                tolerations=[toleration.model_dump(exclude_none=True) for toleration in options.tolerations],
                **spec,
            ),
        },
    }


def leaving_lost_nodes(options: PodOptions) -> PodOptions:
    """For pods that are safe to replace while they may still run. Kubernetes would wait five minutes."""
    keys = [f"node.kubernetes.io/{fault}" for fault in ("not-ready", "unreachable")]
    unset = [key for key in keys if all(each.key != key for each in options.tolerations)]
    added = [Toleration(key=key, operator="Exists", effect="NoExecute", tolerationSeconds=1) for key in unset]
    return options.model_copy(update={"tolerations": [*options.tolerations, *added]})


def never_beside(selector: Mapping[str, str]) -> Manifest:
    """Affinity that keeps a pod unscheduled while another that matches exists, on any node, even one that is stopping.

    The Recreate strategy covers only rollouts: a deleted or evicted pod is replaced while it still runs.
    """
    term = {"labelSelector": {"matchLabels": dict(selector)}, "topologyKey": "kubernetes.io/os"}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def volume_claim(name: str, namespace: str, labels: Mapping[str, str], options: VolumeOptions) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": metadata(name, namespace, labels),
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": options.storage_size}},
            **present(storageClassName=options.storage_class),
        },
    }


def disruption_budget(name: str, namespace: str, selector: Mapping[str, str], max_unavailable: int) -> Manifest:
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": metadata(name, namespace, selector),
        "spec": {
            "selector": {"matchLabels": dict(selector)},
            "maxUnavailable": max_unavailable,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    }


def pod_spec_path(manifest: Mapping[str, object]) -> tuple[str, ...]:
    """Where an object of this kind keeps its pod spec, if it has one."""
    kinds = {"Pod": (), "CronJob": ("spec", "jobTemplate", "spec", "template")}
    return (*kinds.get(str(manifest["kind"]), ("spec", "template")), "spec")
