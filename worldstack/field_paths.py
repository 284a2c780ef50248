"""Paths to fields, written as `spec.template.spec.containers[shard].image`.

Brackets hold a list item's name, its position, its keys as in `[port=80]`, or a key that has dots in it.
A JSON pointer is a path too.
In a pattern, `*` stands for any one step, and a leading `**` for any number.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

FieldPath = tuple[str, ...]

_STEP = r"""\[([^\[\]]+)\]|\.?("[^"]+"|[^.\[\]"]+)"""


@cache
def parse_path(text: str) -> FieldPath:
    if text.startswith("/"):
        return tuple(step.replace("~1", "/").replace("~0", "~") for step in text[1:].split("/"))
    steps = list(re.finditer(_STEP, text))
    if not text or "".join(step[0] for step in steps) != text:
        raise ValueError(f'"{text}" is not a path, such as "spec.template.spec.containers[shard].image".')
    return tuple(re.sub(r"""["']|^name=(?=[^,]*$)""", "", step[1] or step[2]) for step in steps)


def matches(path: FieldPath, patterns: Iterable[str]) -> bool:
    for pattern in map(parse_path, patterns):
        steps, tail = (pattern[1:], path[1 - len(pattern) :]) if pattern[0] == "**" else (pattern, path)
        if len(steps) == len(tail) and all(step in ("*", part) for step, part in zip(steps, tail, strict=True)):
            return True
    return False


def is_named_list(value: Any) -> bool:
    """Whether the items of a list are told apart by name, as containers and variables are."""
    if not isinstance(value, list) or not all(isinstance(item, dict) and "name" in item for item in value):
        return False
    return len({str(item["name"]) for item in value}) == len(value)


def children(value: Any) -> dict[str, Any]:
    """What is one step inside `value`, by that step."""
    if isinstance(value, dict):
        return value
    if is_named_list(value):
        return {str(item["name"]): item for item in value}
    return {str(index): item for index, item in enumerate(value)} if isinstance(value, list) else {}


def rebuilt(value: Any, inside: dict[str, Any]) -> Any:
    """A dict or list like `value`, with other children."""
    return inside if isinstance(value, dict) else list(inside.values())


def leaves(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    inside = children(value)
    if not inside:
        yield path, value
    for step, child in inside.items():
        yield from leaves(child, (*path, step))


def value_at(value: Any, path: FieldPath) -> Any:
    for step in path:
        value = children(value).get(step)
    return value


def with_value(value: Any, path: FieldPath, new: Any) -> Any:
    """A copy with `new` at `path`."""
    if not path:
        return new
    inside = children(value)
    return rebuilt(value or {}, inside | {path[0]: with_value(inside.get(path[0]), path[1:], new)})


def without(value: Any, patterns: Iterable[str]) -> Any:
    """A copy without the fields that match."""
    return _without(value, list(map(parse_path, patterns)))


def _without(value: Any, patterns: list[FieldPath]) -> Any:
    if not (patterns and (inside := children(value))):
        return value
    deeper, kept = [each for each in patterns if each[0] == "**" and each[1:]], {}
    for position, (step, child) in enumerate(inside.items()):
        names = {"*", step}
        if isinstance(value, list):
            names |= {str(position), str(value_at(child, ("name",)))} - inside.keys()
        tails = [
            tail
            for first, *tail in [*patterns, *(each[1:] for each in deeper)]
            if first in names or (isinstance(value, list) and _has_keys(child, first))
        ]
        if all(tails):
            kept[step] = _without(child, [*deeper, *map(tuple, tails)])
    return rebuilt(value, kept)


def _has_keys(item: Any, step: str) -> bool:
    """As a conflict's message spells them, with a port's protocol even where the object leaves it out."""
    fields = {"protocol": "TCP", **item} if isinstance(item, dict) else {}
    return set(step.split(",")) <= {f"{key}={value}" for key, value in fields.items()}
