"""Reading a JSON object that an earlier or a later release may have written."""

from collections.abc import Container
from typing import Any, Self


def known_fields(example: object, found: dict[str, Any], but: Container[str] = ()) -> dict[str, Any]:
    """The fields that the dataclass `example` also has. Raises TypeError if one has another type than it has there."""
    known = {}
    for name, value in vars(example).items():
        if name not in found or name in but:
            continue
        allowed = (float, int) if type(value) is float else (type(value),)
        if type(found[name]) not in allowed:
            raise TypeError(name)
        known[name] = found[name]
    return known


class FromFields:
    """The base of a dataclass whose fields all have defaults."""

    @classmethod
    def from_fields(cls, found: dict[str, Any]) -> Self:
        return cls(**known_fields(cls(), found))
