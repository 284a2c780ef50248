"""Sharing objects with other writers: what must hold before the provider applies one, and what is put back after."""

import json
import re
from contextlib import suppress

from worldstack.cluster.api.client import ApiError, Cluster, UnknownKindError, UnreachableError
from worldstack.cluster.api.waiting import polling
from worldstack.cluster.apply import field_managers as managers
from worldstack.errors import WorldstackError, could_not_check
from worldstack.field_paths import leaves, parse_path, value_at, with_value, without
from worldstack.k8s.objects.common import EXTRA_LABEL, OWNER_LABEL, Manifest, encode_secret, key_of
from worldstack.k8s.objects.declaration import MANAGER, seeded_paths, without_seeds
from worldstack.placeholders import has_placeholder

_DELETION_SECONDS = 180


class ConflictError(WorldstackError):
    """Another writer owns a field that we declare with another value."""


def require_ours(manifest: Manifest, live: Manifest, *, is_new: bool = False) -> None:
    """Refuse to take over an object that this stack did not make."""
    ours, theirs = manifest["metadata"]["labels"], live["metadata"].get("labels", {})
    if theirs.get(OWNER_LABEL) != ours[OWNER_LABEL]:
        whose = f'belongs to "{theirs[OWNER_LABEL]}"' if OWNER_LABEL in theirs else "was not made by worldstack"
        ways = (
            "set create_namespace = false in the tier" if manifest["kind"] == "Namespace" else "use another namespace"
        )
        raise WorldstackError(f"{key_of(manifest)} already exists and {whose}. Delete it, or {ways}.")
    if is_new and theirs.get(EXTRA_LABEL) != ours.get(EXTRA_LABEL):
        raise WorldstackError(
            f"{key_of(manifest)} is declared in a new way, and Pulumi would delete it with the old declaration. "
            "Remove it in one run, and add it in the next."
        )


def _check_apply(cluster: Cluster, manifest: Manifest, *, is_new: bool, client_side: bool) -> Manifest | None:
    """Refuse what the provider would do in silence, and return the live object."""
    live = cluster.get(manifest)
    if live and is_new:
        require_ours(manifest, live, is_new=True)
    if live and not client_side and managers.has_other_writers(live):
        with suppress(ApiError):  # Any fault but a conflict is the provider's to report.
            dry_run(cluster, manifest, live)
    return live


def preview_apply(cluster: Cluster, manifest: Manifest, *, is_new: bool, client_side: bool) -> None:
    try:
        if not cluster.was_unreachable:
            _check_apply(cluster, manifest, is_new=is_new, client_side=client_side)
    except UnreachableError as error:
        could_not_check(f"anything in the cluster. {error}")
    except (
        ApiError,
        UnknownKindError,
    ) as error:  # A pull request may not read it, or the same run may install its kind.
        could_not_check(f"{key_of(manifest)} for conflicts: {error}")


def before_apply(cluster: Cluster, manifest: Manifest, *, is_new: bool, client_side: bool) -> None:
    """Make the provider's apply of `without_seeds(manifest)` safe. Every step may be repeated after an interruption."""
    live, seeds = _check_apply(cluster, manifest, is_new=is_new, client_side=client_side), seeded_paths(manifest)
    if live and is_new and "deletionTimestamp" in live["metadata"]:  # An apply would succeed, and vanish with it.
        if all(cluster.get(manifest) for _ in polling(_DELETION_SECONDS)):
            raise WorldstackError(
                f"{key_of(live)} is still being deleted after {_DELETION_SECONDS} s. See its finalizers."
            )
        live = None
    if not live and seeds:
        cluster.create(manifest, managers.SEED_MANAGER)
        live = cluster.apply(without_seeds(manifest), MANAGER)

    def prepared(entries: managers.Entries) -> managers.Entries:
        settled = managers.handed_over(managers.without_seed(entries), seeds)
        return settled if is_new else managers.shielded(settled)

    if live and not client_side:
        managers.rewrite(cluster, live, prepared)


def after_apply(cluster: Cluster, manifest: Manifest) -> None:
    if live := cluster.get(manifest):
        managers.rewrite(cluster, live, managers.unshielded)


def seeded_for_dry_run(manifest: Manifest, live: Manifest | None) -> Manifest:
    """A dry run can neither seed a field nor hand one over, so it declares those that would otherwise be missing."""
    if not live:
        return manifest
    payload = manifest
    for text in seeded_paths(manifest):
        is_ours = managers.we_own(live, path := parse_path(text))
        payload = with_value(payload, path, value_at(live, path)) if is_ours else without(payload, [text])
    return payload


def dry_run_payload(manifest: Manifest, live: Manifest | None) -> Manifest:
    """What to send in our own dry run, which takes a value that only Pulumi knows to be the one it last sent."""
    payload = seeded_for_dry_run(manifest, live)
    for path, value in leaves(payload):
        if has_placeholder(value):
            unknown = encode_secret(value) if manifest["kind"] == "Secret" else value
            payload = with_value(
                payload, path, value_at(live, path) if live and managers.we_own(live, path) else unknown
            )
    return payload


def dry_run(cluster: Cluster, manifest: Manifest, live: Manifest | None, *, client_side: bool = False) -> Manifest:
    """The object as the API server would admit it. Raises ConflictError if another writer stands in the way."""
    payload = dry_run_payload(manifest, live)
    try:
        return cluster.apply(payload, MANAGER, dryRun="All", fieldValidation="Strict")
    except ApiError as error:
        if error.status != 409 or not live or not error.causes:
            raise
        owners = {cause["field"]: re.findall(r'"(.*?)"', cause["message"])[0] for cause in error.causes}
    contested = {field: owner for field, owner in owners.items() if owner not in managers.OUR_MANAGERS}
    if contested and not client_side:
        raise ConflictError(_describe(cluster, live, contested))
    # Only in this dry run, which stands for a client-side apply or for taking up our own earlier entries.
    return cluster.apply(payload, MANAGER, dryRun="All", force="true")


def _describe(cluster: Cluster, live: Manifest, owners: dict[str, str]) -> str:
    release = [
        step
        for index, entry in reversed(list(enumerate(managers.entries(live))))
        if entry["manager"] in owners.values() and entry.get("subresource") != "status"
        for step in (
            {"op": "test", "path": f"/metadata/managedFields/{index}/manager", "value": entry["manager"]},
            {"op": "remove", "path": f"/metadata/managedFields/{index}"},
        )
    ]
    words = ["patch", key_of(live).lower(), "--type=json", "--patch", json.dumps(release, separators=(",", ":"))]
    return "\n".join(
        [
            f"{key_of(live)} was changed by another writer:",
            *(
                f'  {field.lstrip(".")} is owned by "{managers.unshielded_name(owner)}"'
                for field, owner in owners.items()
            ),
            "To keep their change, declare the same value, or leave the field to them with `seed`.",
            "To undo it, release their claim with this command, and then run `pulumi up --refresh`:",
            "  " + cluster.kubectl(*words, namespace=live["metadata"].get("namespace")),
            "If the server rejects it, the object has changed since. `worldstack diff` then prints a new command.",
        ]
    )
