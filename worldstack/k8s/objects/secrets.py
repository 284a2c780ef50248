"""Finding the Secrets that objects refer to."""

from collections.abc import Iterable, Iterator
from typing import Any

from worldstack.field_paths import children, value_at
from worldstack.k8s.objects.common import Manifest, key_of
from worldstack.k8s.objects.pods import pod_spec_path


def secrets_needed(objects: Iterable[Manifest]) -> dict[tuple[str, str | None], str]:
    """Each Secret and key that the objects' pods need, in order, with the first object to need it."""
    users: dict[tuple[str, str | None], str] = {}
    for manifest in objects:
        for need in secrets_used(value_at(manifest, pod_spec_path(manifest)) or {}):
            users.setdefault(need, key_of(manifest))
    return dict(sorted(users.items(), key=str))


def secrets_used(spec: Manifest, *, with_optional: bool = False) -> set[tuple[str, str | None]]:
    """Each Secret that a pod spec cannot do without, with the key that it needs, if it names one."""
    used = [(value_at(each, ("name",)), None) for each in children(value_at(spec, ("imagePullSecrets",))).values()]
    for key, source in _tables(spec):
        if key in ("secretKeyRef", "secretRef", "secret") and (with_optional or not source.get("optional")):
            keys = [value_at(each, ("key",)) for each in children(source.get("items")).values()]
            used += ((source.get("secretName") or source.get("name"), each) for each in keys or [source.get("key")])
    return {(name, key) for name, key in used if isinstance(name, str) and isinstance(key, str | None)}


def _tables(value: Any) -> Iterator[tuple[object, Manifest]]:
    """Those inside it at any depth, each with its key."""
    for key, child in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        if isinstance(child, dict):
            yield key, child
        if isinstance(child, (dict, list)):
            yield from _tables(child)
