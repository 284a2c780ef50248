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
from worldstack.keeper.formats.gate import SCALER
from worldstack.merging import merge

SEED_MANAGER = f"{MANAGER}-seed"
CLIENT_SIDE_MANAGER = "pulumi-kubernetes"
OUR_MANAGERS = (MANAGER, SEED_MANAGER, CLIENT_SIDE_MANAGER)
YIELDING_MANAGERS = (*OUR_MANAGERS, SCALER)
"""A field that one of these owns is no conflict."""

_HIDING_PREFIX = "not-"

Entries = list[Manifest]


def entries(live: Manifest) -> Entries:
    found: Entries = live["metadata"].get("managedFields", [])
    return found


def has_other_writers(live: Manifest) -> bool:
    return any(
        entry["manager"] not in YIELDING_MANAGERS and entry.get("subresource") != "status" for entry in entries(live)
    )


def we_own(live: Manifest, path: FieldPath, managers: Container[str] = OUR_MANAGERS) -> bool:
    return any(entry["manager"] in managers and _find_field(entry, path) for entry in entries(live))


def rewrite(cluster: Cluster, live: Manifest, change: Callable[[Entries], Entries]) -> None:
    """Change who owns what in one atomic step. If another writer gets in first, read the object and try again."""
    for _ in polling(SETTLE_SECONDS):
        changed = change(copy.deepcopy(entries(live)))
        if changed == entries(live):
            return
        patch = {"metadata": {"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": changed}}
        try:
            cluster.merge(live, patch)
            return
        except ApiError as error:
            if error.status != 409:
                raise
        live = cluster.get(live) or live
    raise WorldstackError(f"{key_of(live)} is changing too fast to update its field managers. Run this again.")


def without_seed(found: Entries) -> Entries:
    """Drop the seed's entry, which is the last step of seeding.

    If the run that seeded died before its apply, the entry becomes ours instead, so that no apply conflicts with it.
    """
    has_been_applied = any(entry["manager"] == MANAGER for entry in found)
    result = []
    for entry in found:
        if entry["manager"] != SEED_MANAGER:
            result.append(entry)
        elif not has_been_applied:
            result.append(entry | {"manager": MANAGER, "operation": "Apply"})
    return result


def without_scaler(found: Entries) -> Entries:
    """Drop the claim that the gate got on the replicas when it put an instance to sleep, or woke it."""
    return [entry for entry in found if entry["manager"] != SCALER]


def without_our_claim(found: Entries, paths: Iterable[str]) -> Entries:
    """Give up these fields. An apply that merely left them out would delete them."""
    ours = [entry for entry in found if entry["manager"] in OUR_MANAGERS]
    for path in map(parse_path, paths):
        for entry in ours:
            if place := _find_field(entry, path):
                table, key = place
                del table[key]
    return found


def with_account_alias(found: Entries, pod_spec: FieldPath) -> Entries:
    """If we own `serviceAccountName`, claim its old alias too, so that an apply which leaves it out removes both.

    The API server fills each in from the other. So the pods would otherwise keep the account, and its rights.
    """
    for entry in found:
        place = _find_field(entry, (*pod_spec, "serviceAccountName"))
        if place and entry["manager"] in OUR_MANAGERS:
            table, _ = place
            table["f:serviceAccount"] = {}
    return found


def with_kubectl_hidden(found: Entries) -> Entries:
    """Rename kubectl's entries, since an update by the provider takes each `kubectl*` entry for its own."""
    return _renamed(found, _hidden_name)


def with_kubectl_restored(found: Entries) -> Entries:
    return _renamed(found, original_name)


def original_name(manager: str) -> str:
    if manager.startswith(f"{_HIDING_PREFIX}kubectl"):
        return manager.removeprefix(_HIDING_PREFIX)
    return manager


def _hidden_name(manager: str) -> str:
    return _HIDING_PREFIX + manager if manager.startswith("kubectl") else manager


def _renamed(found: Entries, rename: Callable[[str], str]) -> Entries:
    """Entries that come to share a name are merged, since the server would keep only one."""
    merged: dict[tuple[str | None, ...], Manifest] = {}
    for entry in found:
        if not entry.get("subresource"):
            entry = entry | {"manager": rename(entry["manager"])}
        identity = tuple(entry.get(field) for field in ("manager", "operation", "subresource", "apiVersion"))
        merged[identity] = merge(merged.get(identity, {}), entry)
    return list(merged.values())


def _find_field(entry: Manifest, path: FieldPath) -> tuple[Manifest, str] | None:
    """Find the table and the key under which an entry lists a field."""
    place = None
    table = entry.get("fieldsV1", {})
    for step in path:
        as_field = f"f:{step}"
        as_list_item = "k:" + json.dumps({"name": step}, separators=(",", ":"))
        key = as_field if as_field in table else as_list_item
        if key not in table:
            return None
        place = (table, key)
        table = table[key]
    return place
