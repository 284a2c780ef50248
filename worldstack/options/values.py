"""The kinds of value that options hold, checked here so that the API server has nothing left to refuse."""

import re
import string
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Annotated, Any

from cronsim import CronSimError
from cronsim.cronsim import Field as CronField
from docker_image.digest import InvalidDigest
from docker_image.reference import InvalidReference, Reference
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from worldstack.field_paths import parse_path
from worldstack.names import check_label
from worldstack.placeholders import has_placeholder
from worldstack.validation import Model, quoted

# The Kubernetes client has a parser, but takes 0.4 s to import, and accepts "1K" and "NaN", which its server does not.
_QUANTITY = re.compile(r"\+?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][-+]?\d{1,2}|[KMGTPE]i|[numkMGTPE])?", re.ASCII)
_DECIMAL_UNITS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_GO_DURATION = r"((\d{1,5}\.?\d*|\.\d+)(ns|us|ms|s|m|h))+"
_DNS_NAME = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_LABEL_VALUE = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


def checked(check: Callable[[str], str]) -> AfterValidator:
    """Check a value without its stray spaces, unless it is one that Pulumi has yet to supply."""
    return AfterValidator(lambda text: text if has_placeholder(text) else check(text.strip()))


def matching(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if len(text) > 1024 or not re.fullmatch(pattern, text):
            raise ValueError(f"{quoted(text)} is not {what}.")
        return text

    return checked(check)


def parse_quantity(text: str) -> Decimal:
    if not (match := _QUANTITY.fullmatch(text)):
        raise ValueError(f'"{text}" is not a Kubernetes quantity, such as "500m", "2" or "512Mi".')
    number, unit = match.groups("")
    if unit.endswith("i"):
        return Decimal(number) * (1 << 10 * ("KMGTPE".index(unit[0]) + 1))
    return Decimal(number).scaleb(_DECIMAL_UNITS[unit] if unit in _DECIMAL_UNITS else int(unit[1:]))


def _check_quantity(value: Any) -> Any:
    if isinstance(value, int | float):
        # world.toml counts in millicores and MiB, and Kubernetes in cores and bytes.
        raise ValueError(f'{quoted(value)} has no unit. Write it as Kubernetes does, in quotes: "500m", "2", "512Mi".')
    if isinstance(value, str):
        parse_quantity(value := value.strip())
    return value


def check_bytes(quantity: str) -> str:
    if 0 < parse_quantity(quantity) < 1 << 20:
        number = quantity.rstrip(string.ascii_letters)
        raise ValueError(f'"{quantity}" is {parse_quantity(quantity):f} bytes. Did you mean "{number}Mi"?')
    return quantity


@cache
def check_image(image: str) -> str:
    try:
        if not has_placeholder(image):
            Reference.parse_normalized_named(
                image if image.isascii() and image.isprintable() and len(image) < 1024 else ""
            )
    except (InvalidReference, InvalidDigest):
        raise ValueError(f'{quoted(image)} is not an image, such as "registry.example.com/game:1.4".') from None
    return image


def _check_schedule(text: str) -> str:
    """As Kubernetes reads one: Sunday is only 0, `?` is `*`, and there is no L, W, # or time zone."""
    if re.fullmatch(rf"@(yearly|annually|monthly|weekly|daily|midnight|hourly|every {_GO_DURATION})", text, re.ASCII):
        return text
    fields, fault = text.upper().replace("?", "*").split(), "it needs five fields"
    try:
        if len(fields) == 5:
            for position, field in enumerate(fields, start=CronField.MINUTE):
                CronField(position).parse(re.sub(r"^,+|,+$|,(?=,)", "", field))  # It passes over an empty item.
            if re.search(r"(?<![/\d])0*7", fields[4]):
                raise CronSimError("Sunday is 0")
            if re.search("[L#]", fields[2] + fields[4]) or re.search("/[^, ]*[-/]", " ".join(fields)):
                raise CronSimError("Kubernetes has no L, W or #, and takes one step for each range")
            return text
    except (CronSimError, ValueError) as error:
        fault = str(error)
    raise ValueError(f'{quoted(text)} is not a cron schedule, such as "*/15 * * * *": {fault[0].lower()}{fault[1:]}.')


def clean_otlp_endpoint(endpoint: str) -> str:
    """Bare `host:port`, the one form that every engine generation takes. It means gRPC without TLS."""
    bare = endpoint.strip().removeprefix("http://").removeprefix("grpc://").rstrip("/")
    if not re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}", bare):
        raise ValueError(
            f'"{endpoint}" is not host:port, such as "collector.monitoring:4317". World Engine v0.16 sends gRPC '
            "without TLS; to reach a TLS endpoint, provision the collector and set its export_to."
        )
    return bare


Label = Annotated[str, checked(check_label)]
ObjectName = Annotated[
    str, matching(f"(?=.{{1,253}}$){_DNS_NAME}", "a Kubernetes name: lowercase letters, digits, - and .")
]
MetadataKey = Annotated[
    str, matching(f"((?=[^/]{{1,253}}/){_DNS_NAME}/)?{_LABEL_VALUE}", 'a Kubernetes key, such as "example.com/team"')
]
LabelValue = Annotated[str, matching(f"({_LABEL_VALUE})?", "a label value: at most 63 letters, digits, - _ and .")]
Image = Annotated[str, checked(check_image)]
Quantity = Annotated[str, BeforeValidator(_check_quantity)]
Natural = Annotated[int, Field(ge=0, lt=2**31)]
UserId = Annotated[int, Field(ge=1, lt=2**31)]
Region = Annotated[str, matching(r"[a-z0-9-]+", "a region: lowercase letters, digits and hyphens")]
PathText = Annotated[str, AfterValidator(lambda text: parse_path(text) and text)]
Schedule = Annotated[str, checked(_check_schedule)]
MountPath = Annotated[str, matching(r"(/[^/:]+)+", 'an absolute path, such as "/etc/db-ca"')]


class SecretRef(Model):
    """One key of a Secret in the workload's namespace."""

    name: ObjectName
    key: Annotated[str, matching(r"(?!\.$|\.\.)[-._a-zA-Z0-9]{1,253}", "a key of a Secret")]
    revision: str | None = None
    """Change this when the value changes, and the pods that use it restart."""
    optional: bool = False
    """For a variable: if the Secret or its key is missing, start without it."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return data["secret"] if isinstance(data, dict) and data.keys() == {"secret"} else data


TEXT, SECRET = Tag("[text]"), Tag("[secret]")
TEXT_OR_SECRET = Discriminator(lambda value: "[secret]" if isinstance(value, dict | SecretRef) else "[text]")
Value = Annotated[Annotated[str, TEXT] | Annotated[SecretRef, SECRET], TEXT_OR_SECRET]
