"""Sharing objects with other writers: what must hold before the provider applies one, and what is put back after."""

import json
import re

from worldstack.cluster.api.client import ApiError, Cluster, UnknownKindError, UnreachableError
from worldstack.cluster.api.pods import is_terminating
from worldstack.cluster.api.waiting import wait_while
from worldstack.cluster.apply import field_managers as managers
from worldstack.errors import WorldstackError, could_not_check
from worldstack.field_paths import leaves, parse_path, value_at, with_value, without
from worldstack.k8s.objects.common import (
    EXTRA_LABEL,
    OWNER_LABEL,
    SLEEP_LABEL,
    Manifest,
    encode_secret,
    key_of,
    may_sleep,
    starts_asleep,
)
from worldstack.k8s.objects.declaration import MANAGER, seeded_paths, without_seeds
from worldstack.k8s.objects.pods import pod_spec_path
from worldstack.keeper.formats.gate import SCALER
from worldstack.merging import merge
from worldstack.placeholders import has_placeholder

_DELETION_SECONDS = 180


class ConflictError(WorldstackError):
    """Another writer owns a field that we declare with another value."""


def require_ours(manifest: Manifest, live: Manifest, *, is_new: bool = False) -> None:
    """Refuse to take over an object that this stack did not make."""
    ours = manifest["metadata"]["labels"]
    theirs = live["metadata"].get("labels", {})
    if theirs.get(OWNER_LABEL) != ours[OWNER_LABEL]:
        whose = f'belongs to "{theirs[OWNER_LABEL]}"' if OWNER_LABEL in theirs else "was not made by worldstack"
        if manifest["kind"] == "Namespace":
            other_way = "set create_namespace = false in the tier"
        elif "namespace" not in manifest["metadata"]:
            other_way = "give yours another name, since the whole cluster shares that kind"
        else:
            other_way = "use another namespace"
        raise WorldstackError(f"{key_of(manifest)} already exists and {whose}. Delete it, or {other_way}.")
    if is_new and theirs.get(EXTRA_LABEL) != ours.get(EXTRA_LABEL):
        raise WorldstackError(
            f"{key_of(manifest)} is declared in a new way, and Pulumi would delete it with the old declaration. "
            "Remove it in one run, and add it in the next."
        )


def preview_apply(cluster: Cluster, manifest: Manifest, *, is_new: bool, client_side: bool) -> None:
    """Refuse in a preview what `before_apply` would refuse."""
    if cluster.was_unreachable:
        return
    try:
        _check_apply(cluster, manifest, is_new=is_new, client_side=client_side)
    except UnreachableError as error:
        could_not_check(f"anything in the cluster. {error}")
    except (ApiError, UnknownKindError) as error:
        # A pull request may not be allowed to read it, or the same run may install its kind.
        could_not_check(f"{key_of(manifest)} for conflicts: {error}")


def before_apply(cluster: Cluster, manifest: Manifest, *, is_new: bool, client_side: bool) -> None:
    """Make the provider's apply of `without_seeds(manifest)` safe. Every step may be repeated after an interruption."""
    live = _check_apply(cluster, manifest, is_new=is_new, client_side=client_side)
    if live and is_new and is_terminating(live):
        _await_deletion(cluster, live)  # An apply would succeed, and vanish with the old object.
        live = None

    seeds = seeded_paths(manifest)
    if not live and seeds:
        cluster.create(_as_created(manifest), managers.SEED_MANAGER)
        live = cluster.apply(without_seeds(manifest), MANAGER)

    def prepare(entries: managers.Entries) -> managers.Entries:
        entries = managers.without_our_claim(managers.without_seed(entries), seeds)
        if not may_sleep(manifest):
            entries = managers.without_scaler(entries)
        pod_spec = pod_spec_path(manifest)
        if not value_at(manifest, (*pod_spec, "serviceAccountName")):
            entries = managers.with_account_alias(entries, pod_spec)
        return entries if is_new else managers.with_kubectl_hidden(entries)

    if live and not client_side:
        managers.rewrite(cluster, live, prepare)


def _as_created(manifest: Manifest) -> Manifest:
    """So a pool needs no room for all of its instances at once, not even at its first deploy."""
    if not starts_asleep(manifest):
        return manifest
    return merge(manifest, {"spec": {"replicas": 0}})


def scaled_by_gate(cluster: Cluster, namespace: str) -> set[str]:
    """The names of the Deployments on whose replicas the gate has a claim. If they cannot be read, there are none."""
    try:
        deployments = cluster.find("apps/v1", "Deployment", namespace, SLEEP_LABEL)
    except WorldstackError:
        return set()
    return {each["metadata"]["name"] for each in deployments if managers.we_own(each, ("spec", "replicas"), [SCALER])}


def after_apply(cluster: Cluster, manifest: Manifest) -> None:
    if live := cluster.get(manifest):
        managers.rewrite(cluster, live, managers.with_kubectl_restored)


def seeded_for_dry_run(manifest: Manifest, live: Manifest | None) -> Manifest:
    """Declare the seeded fields that would otherwise be missing. A dry run can neither seed one nor give one up."""
    if not live:
        return manifest
    payload = manifest
    for text in seeded_paths(manifest):
        path = parse_path(text)
        if managers.we_own(live, path):
            payload = with_value(payload, path, value_at(live, path))
        else:
            payload = without(payload, [text])
    return payload


def dry_run_payload(manifest: Manifest, live: Manifest | None) -> Manifest:
    """Build what our own dry run sends. A value that only Pulumi knows is taken to be the one that it last sent."""
    payload = seeded_for_dry_run(manifest, live)
    for path, value in leaves(payload):
        if not has_placeholder(value):
            continue
        if live and managers.we_own(live, path):
            payload = with_value(payload, path, value_at(live, path))
        elif manifest["kind"] == "Secret":
            payload = with_value(payload, path, encode_secret(value))
    return payload


def dry_run(cluster: Cluster, manifest: Manifest, live: Manifest | None, *, client_side: bool = False) -> Manifest:
    """Give the object as the API server would admit it. Raises ConflictError if another writer stands in the way."""
    payload = dry_run_payload(manifest, live)
    try:
        return cluster.apply(payload, MANAGER, dryRun="All", fieldValidation="Strict")
    except ApiError as error:
        if error.status != 409 or not live or not error.causes:
            raise
        owners = {cause["field"]: _manager_named_in(cause) for cause in error.causes}
    contested = {field: owner for field, owner in owners.items() if owner not in managers.YIELDING_MANAGERS}
    if contested and not client_side:
        raise ConflictError(_describe_conflict(cluster, live, contested))
    # Only this dry run forces. It stands for a client-side apply, or for taking up our own earlier entries.
    return cluster.apply(payload, MANAGER, dryRun="All", force="true")


def _check_apply(cluster: Cluster, manifest: Manifest, *, is_new: bool, client_side: bool) -> Manifest | None:
    """Refuse what the provider would do in silence, and return the live object."""
    live = cluster.get(manifest)
    if not live:
        return None
    if is_new:
        require_ours(manifest, live, is_new=True)
    if not client_side and managers.has_other_writers(live):
        try:
            dry_run(cluster, manifest, live)
        except ApiError:
            return live  # It is not a conflict, so the provider will meet it and report it.
    return live


def _await_deletion(cluster: Cluster, live: Manifest) -> None:
    if wait_while(lambda: cluster.get(live), _DELETION_SECONDS):
        raise WorldstackError(f"{key_of(live)} is still being deleted after {_DELETION_SECONDS} s. See its finalizers.")


def _manager_named_in(cause: dict[str, str]) -> str:
    """The API server has no field for it. It gives it only in quotes, in the message."""
    return str(re.findall(r'"(.*?)"', cause["message"])[0])


def _describe_conflict(cluster: Cluster, live: Manifest, owners: dict[str, str]) -> str:
    lines = [f"{key_of(live)} was changed by another writer:"]
    for field, owner in owners.items():
        lines.append(f'  {field.lstrip(".")} is owned by "{managers.original_name(owner)}"')
    lines += [
        "To keep their change, declare the same value, or leave the field to them with `seed`.",
        "To undo it, release their claim with this command, and then run `pulumi up --refresh`:",
        f"  {_release_command(cluster, live, set(owners.values()))}",
        "If the server rejects it, the object has changed since. `worldstack diff` then prints a new command.",
    ]
    return "\n".join(lines)


def _release_command(cluster: Cluster, live: Manifest, owners: set[str]) -> str:
    """Write the kubectl command that removes these managers' entries, and fails if they have moved."""
    steps = []
    # From the last, so that one removal does not shift the next.
    for index, entry in reversed(list(enumerate(managers.entries(live)))):
        if entry["manager"] in owners and entry.get("subresource") != "status":
            path = f"/metadata/managedFields/{index}"
            steps.append({"op": "test", "path": f"{path}/manager", "value": entry["manager"]})
            steps.append({"op": "remove", "path": path})
    patch = json.dumps(steps, separators=(",", ":"))
    namespace = live["metadata"].get("namespace")
    return cluster.kubectl("patch", key_of(live).lower(), "--type=json", "--patch", patch, namespace=namespace)
