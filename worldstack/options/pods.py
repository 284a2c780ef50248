"""The settings of pods: where they run, their resources and their volumes."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from worldstack.merging import merge
from worldstack.options.values import (
    LabelValue,
    MetadataKey,
    ObjectName,
    Quantity,
    check_bytes,
    parse_quantity,
)
from worldstack.validation import Model, choose_from, given

NOBODY = 65534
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

    def over(self, defaults: dict[str, Any]) -> dict[str, Any]:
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
