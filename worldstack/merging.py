"""Laying documents of settings over each other, and telling afterwards where each value came from."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple


def merge(*layers: Mapping[str, Any], added_up: Container[str] = (), whole: Container[str] = ()) -> dict[str, Any]:
    """Lay each layer over the ones before it. Tables are merged key by key, and any other value is replaced.

    A list at one of the keys `added_up` grows instead. In a table at one of the keys `whole`, entries are not merged.
    """
    merged = dict(layers[0]) if layers else {}
    for layer in layers[1:]:
        for key, over in layer.items():
            under = merged.get(key)
            if isinstance(under, dict) and isinstance(over, dict) and not _is_one_value(under, over):
                merged[key] = under | over if key in whole else merge(under, over)
            elif key in added_up and isinstance(under, list) and isinstance(over, list):
                merged[key] = under + over
            else:
                merged[key] = over
    return merged


def _is_one_value(under: Mapping[str, Any], over: Mapping[str, Any]) -> bool:
    """A Pulumi secret's name cannot be combined with a Kubernetes Secret's."""
    return {"pulumi_secret"} in (under.keys(), over.keys())


class Traced(NamedTuple):
    value: Any
    origin: str


def traced(document: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """A document whose values, and the items of its lists, carry their origin through any merge."""

    def trace(value: Any) -> Any:
        if isinstance(value, list):
            return [Traced(item, origin) for item in value]
        return traced(value, origin) if isinstance(value, dict) else Traced(value, origin)

    return {key: trace(value) for key, value in document.items() if value is not None}


def untraced(value: Any) -> Any:
    if isinstance(value, list):
        return [untraced(item) for item in value]
    return value.value if isinstance(value, Traced) else value


def origin_of(value: Any, *path: str) -> str | None:
    """Where a merge of traced documents got the value at `path`. For a table or a list, that is its last entry's."""
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    if isinstance(value, Traced):
        return value.origin
    if not value:
        return None
    entries = list(value.values()) if isinstance(value, dict) else value
    return origin_of(entries[-1])
