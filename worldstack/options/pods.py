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
from worldstack.validation import Model, choose_from, given, refuse_values

NOBODY = 65534
_STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage")


class Toleration(Model):
    key: Annotated[MetadataKey | None, BeforeValidator(lambda key: key or None)] = None
    operator: Literal["Equal", "Exists"] | None = None
    value: LabelValue | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    tolerationSeconds: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None  # noqa: N815

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        problems = []
        if not self.key and self.operator != "Exists":
            problems.append('Without a key, the operator must be "Exists".')
        if self.operator == "Exists" and self.value:
            problems.append('"Exists" takes no value.')
        if self.tolerationSeconds is not None and self.effect != "NoExecute":
            problems.append('tolerationSeconds needs the effect "NoExecute".')
        refuse_values(problems)
        return self


class PodOptions(Model):
    """These settings say where pods run, and as whom."""

    pull_secrets: list[ObjectName] = Field(default_factory=list)
    """The names of the Secrets with which images are pulled."""
    service_account: ObjectName | None = None
    """The name of an existing service account. Its API token is not mounted, since a cloud identity brings its own
    token."""
    node_selector: dict[MetadataKey, LabelValue] = Field(default_factory=dict)
    tolerations: list[Toleration] = Field(default_factory=list)
    """Write these as Kubernetes does."""
    labels: dict[MetadataKey, LabelValue] = Field(default_factory=dict)
    """These go on the pods, and on their workloads and Services."""
    annotations: dict[MetadataKey, str] = Field(default_factory=dict)
    """These go on the pods, and on their workloads."""


def _is_multiple(amount: str, unit: str) -> bool:
    size = Fraction(parse_quantity(unit))
    return size != 0 and Fraction(parse_quantity(amount)) % size == 0


def _check_amount(name: str, amount: str) -> None:
    is_pages = name.startswith("hugepages-")
    is_device = "/" in name and "kubernetes.io/" not in name
    if name not in _STANDARD_RESOURCES and "/" not in name and not is_pages:
        raise ValueError(f'"{name}" is not a resource. {choose_from(name, _STANDARD_RESOURCES)}')
    if name == "cpu" and amount[-1] in "ikMGTPE":
        raise ValueError(f'cpu: "{amount}" is not a number of cores. A thousandth of one is "1m".')
    if is_device and not _is_multiple(amount, "1"):
        raise ValueError(f'{name}: "{amount}" is not a whole number, and a device cannot be shared.')
    if is_pages and not _is_multiple(amount, name.removeprefix("hugepages-")):
        raise ValueError(f'{name}: "{amount}" is not a whole number of pages.')
    if name in ("memory", "ephemeral-storage"):
        check_bytes(amount)


class Resources(Model):
    """Write each quantity as Kubernetes does, such as `cpu = "500m"` and `memory = "1Gi"`."""

    requests: dict[MetadataKey, Quantity] = Field(default_factory=dict)
    limits: dict[MetadataKey, Quantity] = Field(default_factory=dict)

    @field_validator("requests", "limits")
    @classmethod
    def _in_their_own_units(cls, amounts: dict[str, str]) -> dict[str, str]:
        for name, amount in amounts.items():
            _check_amount(name, amount)
        return amounts

    def faults(self) -> Iterator[str]:
        """Problems between requests and limits. They can be judged only once all layers of settings are merged."""
        for name, request in self.requests.items():
            limit = self.limits.get(name)
            is_at_limit = limit is not None and parse_quantity(request) == parse_quantity(limit)
            if limit is not None and parse_quantity(request) > parse_quantity(limit):
                yield f"the request for {name} ({request}) is above its limit ({limit}). Set the limit too."
            elif name not in _STANDARD_RESOURCES and not is_at_limit:
                yield f"{name} needs a limit that is the same as its request."

    def over(self, defaults: dict[str, Any]) -> dict[str, Any]:
        """These amounts, laid over the defaults. A default gives way where it would put a request above its limit."""
        result = merge(defaults, given(self))
        for name in result["requests"].keys() & result["limits"].keys():
            if parse_quantity(result["requests"][name]) > parse_quantity(result["limits"][name]):
                written = {name: self.requests.get(name) or self.limits[name]}
                result = merge(result, {"requests": written, "limits": written}, given(self))
        return result


def _check_size(size: str) -> str:
    if not parse_quantity(size):
        raise ValueError('is nothing. Give a size, such as "10Gi".')
    return check_bytes(size)


class VolumeOptions(Model):
    storage_size: Annotated[Quantity, AfterValidator(_check_size)] = "10Gi"
    """The size of the volume. You can raise it later, if the storage class allows that."""
    storage_class: ObjectName | None = None
    """Without this, the volume gets the cluster's default class."""


Seconds = Annotated[int, Field(ge=0, le=86400)]
