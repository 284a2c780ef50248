"""Pods that pass the `restricted` Pod Security level, placed as the options say."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cache
from typing import Annotated, Literal, Self, cast

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from worldstack.k8s.objects import REVISION_ANNOTATION, Manifest, metadata, present
from worldstack.k8s.paths import value_at
from worldstack.k8s.values import LabelValue, MetadataKey, ObjectName, Quantity, SecretRef, check_bytes, parse_quantity
from worldstack.merging import merge
from worldstack.names import dns_label
from worldstack.validation import Model, choose_from, given

NOBODY = 65534
NODE = "kubernetes.io/hostname"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_RESOURCES = ("cpu", "memory", "ephemeral-storage")


class Toleration(Model):
    key: Annotated[MetadataKey | None, BeforeValidator(lambda key: key or None)] = None
    operator: Literal["Equal", "Exists"] | None = None
    value: LabelValue | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    tolerationSeconds: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None  # noqa: N815

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        faults = {
            'Without a key, the operator must be "Exists".': not self.key and self.operator != "Exists",
            '"Exists" takes no value.': self.operator == "Exists" and self.value,
            'tolerationSeconds needs the effect "NoExecute".': self.tolerationSeconds is not None
            and self.effect != "NoExecute",
        }
        if any(faults.values()):
            raise ValueError(" ".join(filter(faults.get, faults)))
        return self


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


def _is_multiple(amount: str, unit: str) -> bool:
    return bool(parse_quantity(unit)) and not Fraction(parse_quantity(amount)) % Fraction(parse_quantity(unit))


class Resources(Model):
    """Quantities as Kubernetes writes them, such as `cpu = "500m"` and `memory = "1Gi"`."""

    requests: dict[MetadataKey, Quantity] = Field(default_factory=dict)
    limits: dict[MetadataKey, Quantity] = Field(default_factory=dict)

    @field_validator("requests", "limits")
    @classmethod
    def _in_their_own_units(cls, amounts: dict[str, str]) -> dict[str, str]:
        for name, amount in amounts.items():
            if name not in _RESOURCES and "/" not in name and not name.startswith("hugepages-"):
                raise ValueError(f'"{name}" is not a resource. {choose_from(name, _RESOURCES)}')
            if name == "cpu" and amount[-1] in "ikMGTPE":
                raise ValueError(f'cpu: "{amount}" is not a number of cores. A thousandth of one is "1m".')
            if "/" in name and "kubernetes.io/" not in name and not _is_multiple(amount, "1"):
                raise ValueError(f'{name}: "{amount}" is not a whole number, and a device cannot be shared.')
            if name.startswith("hugepages-") and not _is_multiple(amount, name.removeprefix("hugepages-")):
                raise ValueError(f'{name}: "{amount}" is not a whole number of pages.')
            if name in _RESOURCES[1:]:
                check_bytes(amount)
        return amounts

    def faults(self) -> Iterator[str]:
        """Once every layer of settings has had its say."""
        for name, request in self.requests.items():
            limit = parse_quantity(self.limits.get(name, request))
            if parse_quantity(request) > limit:
                yield f"the request for {name} ({request}) is above its limit ({self.limits[name]}). Set the limit too."
            elif name not in _RESOURCES and (name not in self.limits or parse_quantity(request) != limit):
                yield f"{name} needs a limit that is the same as its request."

    def over(self, defaults: Manifest) -> Manifest:
        """A default gives way where it would put a request above its limit."""
        result = merge(defaults, given(self))
        for name in result["requests"].keys() & result["limits"].keys():
            if parse_quantity(result["requests"][name]) > parse_quantity(result["limits"][name]):
                amount = self.requests.get(name) or self.limits[name]
                result = merge(result, {side: {name: amount} for side in result}, given(self))
        return result


def _check_size(size: str) -> str:
    if not parse_quantity(size):
        raise ValueError('is nothing. Give a size, such as "10Gi".')
    return check_bytes(size)


class VolumeOptions(Model):
    storage_size: Annotated[Quantity, AfterValidator(_check_size)] = "10Gi"
    """Size of the volume. It can grow if the storage class allows that."""
    storage_class: ObjectName | None = None
    """The default is the cluster's."""


Seconds = Annotated[int, Field(ge=0, le=86400)]


def literal(text: str) -> str:
    """Protect text from Kubernetes, which expands `$(NAME)` and halves `$$` in variables and commands."""
    return text.replace("$", "$$")


def command_fields(command: Sequence[str], args: Sequence[str]) -> Manifest:
    return present(command=list(map(literal, command)), args=list(map(literal, args)))


def environment(variables: Mapping[str, str | SecretRef]) -> list[Manifest]:
    """Sorted, or a file's lines in another order would restart the pod."""
    return [_variable(name, variables[name]) for name in sorted(variables)]


def _variable(name: str, value: str | SecretRef) -> Manifest:
    if isinstance(value, str):
        return {"name": name, "value": literal(value)} if value else {"name": name}
    source = {"name": value.name, "key": value.key} | ({"optional": True} if value.optional else {})
    return {"name": name, "valueFrom": {"secretKeyRef": source}}


def field_variable(name: str, field_path: str) -> Manifest:
    # The server would default apiVersion, and a default inside this atomic value makes a seed conflict with us.
    return {"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": field_path}}}


def revisions(variables: Mapping[str, str | SecretRef]) -> dict[str, str]:
    return {
        REVISION_ANNOTATION + dns_label(name.lower().replace("_", "-"), 40): value.revision
        for name, value in variables.items()
        if not isinstance(value, str) and value.revision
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
                imagePullSecrets=[{"name": name} for name in dict.fromkeys(options.pull_secrets)],
                nodeSelector=dict(options.node_selector),
                tolerations=[toleration.model_dump(exclude_none=True) for toleration in options.tolerations],
                **spec,
            ),
        },
    }


def leaving_lost_nodes(options: PodOptions) -> PodOptions:
    """For pods that are safe to replace while they may still run. Kubernetes would wait five minutes."""
    keys = {each.key for each in options.tolerations}
    added = [each for each in _brief_tolerations() if each.key not in keys]
    return options.model_copy(update={"tolerations": [*options.tolerations, *added]})


@cache
def _brief_tolerations() -> list[Toleration]:
    keys = [f"node.kubernetes.io/{fault}" for fault in ("not-ready", "unreachable")]
    return [Toleration(key=key, operator="Exists", effect="NoExecute", tolerationSeconds=1) for key in keys]


def never_beside(selector: Mapping[str, str], topology: str = "kubernetes.io/os") -> Manifest:
    """Affinity that keeps a pod unscheduled while another that matches exists, even one that is stopping.

    The Recreate strategy covers only rollouts: a deleted or evicted pod is replaced while it still runs.
    """
    return {"podAntiAffinity": {_REQUIRED: [_term(selector, topology)]}}


def on_the_node_of(selector: Mapping[str, str]) -> Manifest:
    return {"podAffinity": {_REQUIRED: [_term(selector, NODE)]}}


def node_partner(pod_spec: Manifest) -> dict[str, str] | None:
    """The selector that `on_the_node_of` was given."""
    path = ("affinity", "podAffinity", _REQUIRED, "0", "labelSelector", "matchLabels")
    return cast(dict[str, str] | None, value_at(pod_spec, path))


def spread_over_nodes(selector: Mapping[str, str]) -> list[Manifest]:
    return [{"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", **_term(selector, NODE)}]


def _term(selector: Mapping[str, str], topology: str) -> Manifest:
    return {"labelSelector": {"matchLabels": dict(selector)}, "topologyKey": topology}


def disposable(volumes: Sequence[Manifest]) -> dict[str, str]:
    """Without this annotation, the cluster autoscaler keeps every node whose pods have an emptyDir."""
    names = ",".join(each["name"] for each in volumes if "emptyDir" in each)
    return {"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": names}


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
