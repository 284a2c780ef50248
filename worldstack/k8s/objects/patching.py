"""Merging a patch into an object as Kubernetes does, by the merge keys and one-of fields of its schema."""

from typing import Any

from worldstack.field_paths import is_named_list
from worldstack.k8s.objects.api_types import field_type, rules_of, type_of
from worldstack.k8s.objects.common import Manifest

DIRECTIVE = "$patch"


def merged(manifest: Manifest, patch: Manifest) -> Manifest:
    return _table(manifest, patch, type_of(manifest))


def _value(base: Any, patch: Any, kind: Any, keys: dict[str, Any] | None = None) -> Any:
    if isinstance(patch, dict):
        return _table(base if isinstance(base, dict) else {}, patch, kind)
    if not isinstance(patch, list):
        return patch
    items = [each for each in patch if each != {DIRECTIVE: "replace"}]
    if not kind and is_named_list(items) and is_named_list(base):  # A custom kind, whose schema only its cluster has.
        keys = {"name": None}
    is_merged = keys is not None and items and items == patch and isinstance(base, list)
    return _list(base if is_merged else [], items, kind[0] if isinstance(kind, list) else "", keys)


def _table(base: Manifest, patch: Manifest, kind: Any) -> Manifest:
    rules, result = rules_of(kind), {} if patch.get(DIRECTIVE) == "replace" else dict(base)
    if any(patch.get(name) is not None for name in rules.get("one_of", ())):
        result = {name: value for name, value in result.items() if name in patch or name not in rules["one_of"]}
    for name, (switch, value) in rules.get("variants", {}).items():
        if patch.get(switch, value) != value:
            result.pop(name, None)
    for name, value in patch.items():
        if value is None or _is_deletion(value):
            result.pop(name, None)
        elif name != DIRECTIVE:
            result[name] = _value(result.get(name), value, field_type(kind, name), rules.get("keys", {}).get(name))
    return result


def _list(base: list[Any], patch: list[Any], kind: Any, keys: dict[str, Any] | None) -> list[Any]:
    """What is new goes at the end, so a workload's own container stays the first."""
    result = list(base)
    for item in patch:
        position = None if keys is None else _position(result, item, keys, rules_of(kind).get("has_unique_name", False))
        if _is_deletion(item):
            result = [each for other, each in enumerate(result) if other != position]
        elif position is None:
            result.append(_value(None, item, kind))
        else:
            result[position] = _value(result[position], item, kind)
    return result


def _position(items: list[Any], item: Any, keys: dict[str, Any], has_unique_name: bool) -> int | None:
    """By its keys. Or else by its name, if it leaves a key out or no two may share a name."""
    if not (keys and isinstance(item, dict)):
        return items.index(item) if item in items else None

    def identity(each: Manifest, by: dict[str, Any]) -> list[Any]:
        return [each.get(key, default) for key, default in by.items()]

    may_go_by_name = "name" in item and (has_unique_name or None in identity(item, keys))
    for by in [keys, *[{"name": None}] * may_go_by_name]:
        for position, each in enumerate(items):
            if isinstance(each, dict) and identity(each, by) == identity(item, by):
                return position
    return None


def _is_deletion(value: Any) -> bool:
    return isinstance(value, dict) and value.get(DIRECTIVE) == "delete"
