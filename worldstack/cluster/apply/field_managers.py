"""Reading and rewriting `managedFields`, the API server's account of who owns each field."""

import copy
import json
from collections.abc import Callable, Container, Iterable

from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.cluster.api.waiting import SETTLE_SECONDS, polling
from worldstack.errors import WorldstackError
from worldstack.field_paths import FieldPath, parse_path
from worldstack.k8s.objects.common import Manifest, key_of
from worldstack.k8s.objects.declaration import MANAGER
from worldstack.merging import merge

SEED_MANAGER = f"{MANAGER}-seed"
CLIENT_SIDE_MANAGER = "pulumi-kubernetes"
OUR_MANAGERS = (MANAGER, SEED_MANAGER, CLIENT_SIDE_MANAGER)

_SHIELD = "not-"

Entries = list[Manifest]


def entries(live: Manifest) -> Entries:
    found: Entries = live["metadata"].get("managedFields", [])
    return found


def has_other_writers(live: Manifest) -> bool:
    return any(entry["manager"] not in OUR_MANAGERS and entry.get("subresource") != "status" for entry in entries(live))


def we_own(live: Manifest, path: FieldPath, managers: Container[str] = OUR_MANAGERS) -> bool:
    return any(entry["manager"] in managers and _holder(entry, path) for entry in entries(live))


def unshielded_name(manager: str) -> str:
    return manager.removeprefix(_SHIELD) if manager.startswith(f"{_SHIELD}kubectl") else manager


def rewrite(cluster: Cluster, live: Manifest, change: Callable[[Entries], Entries]) -> None:
    """Change who owns what in one atomic step, and nothing else."""
    for _ in polling(SETTLE_SECONDS):
        changed = change(copy.deepcopy(entries(live)))
        if changed == entries(live):
            return
        try:
            cluster.merge(
                live, {"metadata": {"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": changed}}
            )
            return
        except ApiError as error:
            if error.status != 409:
                raise
        live = cluster.get(live) or live
    raise WorldstackError(f"{key_of(live)} is changing too fast to update its field managers. Run this again.")


def without_seed(found: Entries) -> Entries:
    """The last act of seeding. A seed whose run died before our apply becomes our entry, so none meets it."""
    if any(entry["manager"] == MANAGER for entry in found):
        return [entry for entry in found if entry["manager"] != SEED_MANAGER]
    return [
        entry | {"manager": MANAGER, "operation": "Apply"} if entry["manager"] == SEED_MANAGER else entry
        for entry in found
    ]


def handed_over(found: Entries, paths: Iterable[str]) -> Entries:
    """Without our claim to these fields. An apply that merely left them out would delete them."""
    for path in map(parse_path, paths):
        for entry in found:
            if entry["manager"] in OUR_MANAGERS and (place := _holder(entry, path)):
                del place[0][place[1]]
    return found


def shielded(found: Entries) -> Entries:
    """With kubectl's entries under other names. An update by the provider takes each `kubectl*` entry for its own."""
    return _renamed(found, lambda manager: _SHIELD + manager if manager.startswith("kubectl") else manager)


def unshielded(found: Entries) -> Entries:
    return _renamed(found, unshielded_name)


def _renamed(found: Entries, rename: Callable[[str], str]) -> Entries:
    """Entries that come to share a name are merged, since the server would keep only one."""
    merged: dict[tuple[str | None, ...], Manifest] = {}
    for entry in found:
        entry = entry if entry.get("subresource") else entry | {"manager": rename(entry["manager"])}
        identity = tuple(entry.get(field) for field in ("manager", "operation", "subresource", "apiVersion"))
        merged[identity] = merge(merged.get(identity, {}), entry)
    return list(merged.values())


def _holder(entry: Manifest, path: FieldPath) -> tuple[Manifest, str] | None:
    """The table and key under which an entry lists a field."""
    place, fields = None, entry.get("fieldsV1", {})
    for step in path:
        spellings = (f"f:{step}", "k:" + json.dumps({"name": step}, separators=(",", ":")))
        if not (key := next((spelling for spelling in spellings if spelling in fields), None)):
            return None
        place, fields = (fields, key), fields[key]
    return place
