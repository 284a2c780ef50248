"""Reading a JSON object that an earlier or a later release may have written."""

from typing import Any


def known_fields(example: object, found: dict[str, Any], *but: str) -> dict[str, Any]:
    """Those that the dataclass `example` has. Raises TypeError if one has another type than it has there."""
    known = {}
    for name, value in vars(example).items():
        if name in found and name not in but:
            allowed = (float, int) if type(value) is float else (type(value),)
            if type(found[name]) not in allowed:
                raise TypeError(name)
            known[name] = found[name]
    return known
