"""Finding the Secrets that objects refer to."""

from collections.abc import Iterable

from worldstack.k8s.objects import Manifest, key_of
from worldstack.k8s.paths import leaves, value_at
from worldstack.k8s.pods import pod_spec_path


def secrets_needed(objects: Iterable[Manifest]) -> dict[tuple[str, str | None], str]:
    """Each Secret and key that the objects' pods need, in order, with the first object to need it."""
    users: dict[tuple[str, str | None], str] = {}
    for manifest in objects:
        for need in secrets_used(value_at(manifest, pod_spec_path(manifest)) or {}):
            users.setdefault(need, key_of(manifest))
    return dict(sorted(users.items(), key=str))


def secrets_used(spec: Manifest) -> set[tuple[str, str | None]]:
    """Each Secret that a pod spec cannot do without, with the key that it needs, if it names one."""
    fields = dict(leaves(spec))
    used: set[tuple[str, str | None]] = set()
    for path, value in fields.items():
        holder = path[:-1]
        if fields.get((*holder, "optional")):
            continue
        if path[-2:] in (("secretKeyRef", "name"), ("secretRef", "name")) or path[::2] == ("imagePullSecrets", "name"):
            used.add((value, fields.get((*holder, "key"))))
        elif path[-2:] in (("secret", "secretName"), ("secret", "name")):
            keys = [key for place, key in fields.items() if place[:-2] == (*holder, "items") and place[-1] == "key"]
            used.update((value, key) for key in keys or [None])
    return used
