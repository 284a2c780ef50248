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

_STEP = re.compile(r"""\[(?P<in_brackets>[^\[\]]+)\]|\.?(?P<after_dot>"[^"]+"|[^.\[\]"]+)""")
_QUOTES_AND_NAME_KEY = re.compile(r"""["']|^name=(?=[^,]*$)""")
"""What a step means the same without: `[name="shard"]` is `[shard]`."""


@cache
def parse_path(text: str) -> FieldPath:
    if text.startswith("/"):
        return tuple(step.replace("~1", "/").replace("~0", "~") for step in text[1:].split("/"))
    steps = list(_STEP.finditer(text))
    if not text or "".join(step[0] for step in steps) != text:
        raise ValueError(f'"{text}" is not a path, such as "spec.template.spec.containers[shard].image".')
    return tuple(_QUOTES_AND_NAME_KEY.sub("", step["in_brackets"] or step["after_dot"]) for step in steps)


def matches(path: FieldPath, patterns: Iterable[str]) -> bool:
    return any(_matches_pattern(path, parse_path(pattern)) for pattern in patterns)


def _matches_pattern(path: FieldPath, pattern: FieldPath) -> bool:
    if pattern[0] == "**":
        pattern = pattern[1:]
        path = path[-len(pattern) :]
    if len(pattern) != len(path):
        return False
    return all(wanted in ("*", step) for wanted, step in zip(pattern, path, strict=True))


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
    if isinstance(value, list):
        return {str(position): item for position, item in enumerate(value)}
    return {}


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
    step = path[0]
    inside = children(value)
    changed = with_value(inside.get(step), path[1:], new)
    return rebuilt(value or {}, inside | {step: changed})


def without(value: Any, patterns: Iterable[str]) -> Any:
    """A copy without the fields that match."""
    return _without(value, [parse_path(pattern) for pattern in patterns])


def _without(value: Any, patterns: list[FieldPath]) -> Any:
    if not patterns:
        return value
    inside = children(value)
    if not inside:
        return value
    at_any_depth = [pattern for pattern in patterns if pattern[0] == "**" and len(pattern) > 1]
    starting_here = patterns + [pattern[1:] for pattern in at_any_depth]
    kept = {}
    for position, (step, child) in enumerate(inside.items()):
        names = {"*", step}
        if isinstance(value, list):
            # An item also goes by its position and by its name, unless that is another item's step.
            names |= {str(position), str(value_at(child, ("name",)))} - inside.keys()
        remainders = []
        for pattern in starting_here:
            if pattern[0] in names or (isinstance(value, list) and _has_keys(child, pattern[0])):
                remainders.append(pattern[1:])
        is_removed = () in remainders
        if not is_removed:
            kept[step] = _without(child, at_any_depth + remainders)
    return rebuilt(value, kept)


def _has_keys(item: Any, step: str) -> bool:
    """Whether a step such as `port=80,protocol=TCP` names this item of a list.

    The API server's messages spell out a port's protocol even where the object leaves it out.
    """
    if not isinstance(item, dict):
        return False
    fields = {"protocol": "TCP", **item}
    return set(step.split(",")) <= {f"{key}={value}" for key, value in fields.items()}
