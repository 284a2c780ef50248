"""Two comparisons with the live objects: against what the API server would admit, and against the bare declaration."""

import difflib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from worldstack.cluster.api.client import ApiError, Cluster, in_parallel
from worldstack.cluster.api.waiting import SETTLE_SECONDS, polling
from worldstack.cluster.apply import field_managers as managers
from worldstack.cluster.apply.ownership import dry_run, dry_run_payload, require_ours
from worldstack.errors import WorldstackError
from worldstack.field_paths import FieldPath, children, leaves, matches, rebuilt, value_at, with_value, without
from worldstack.history.releases import with_remembered_tag
from worldstack.inputs.sources import sources_of
from worldstack.k8s.game.migrations import is_migration
from worldstack.k8s.objects.common import OWNER_LABEL, Manifest, key_of
from worldstack.k8s.objects.declaration import MANAGER, is_selected, seeded_paths
from worldstack.k8s.objects.pods import pod_spec_path
from worldstack.options.values import parse_quantity
from worldstack.planning.description import given_tag_map
from worldstack.planning.plan import Plan, plan
from worldstack.redaction import HIDDEN, is_secret_name, redact
from worldstack.validation import choose_from
from worldstack.yaml_text import to_yaml

_BOOKKEEPING = ("managedFields", "resourceVersion", "generation", "uid", "creationTimestamp")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"  # A copy of the object, a Secret's values included.
_VERSION = ("metadata", "resourceVersion")
_QUANTITIES = ("**.requests.*", "**.limits.*", "**.sizeLimit", "**.hard.*")


@dataclass(frozen=True)
class Difference:
    key: str
    live: Any
    """None for an object to be created."""
    wanted: Any
    """None for an object to be removed."""

    @property
    def action(self) -> str:
        return "create" if self.live is None else "remove" if self.wanted is None else "update"

    @property
    def text(self) -> str:
        old, new = [
            [] if side is None else to_yaml([side], sort_keys=True).splitlines(keepends=True) for side in self._masked()
        ]
        return redact("".join(difflib.unified_diff(old, new, f"live/{self.key}", f"declared/{self.key}")))

    def _masked(self) -> tuple[Any, Any]:
        def mask(side: Any, other: Any, label: str) -> Any:
            for path, value in leaves(side):
                is_variable = path[-3::2] == ("env", "value") and is_secret_name(path[-2])
                if is_variable or (self.key.startswith("Secret/") and path[:-1] == ("data",)):
                    side = with_value(
                        side, path, HIDDEN if value_at(other, path) in (None, value) else f"{HIDDEN} ({label})"
                    )
            return side

        return mask(self.live, self.wanted, "live"), mask(self.wanted, self.live, "declared")


@dataclass(frozen=True)
class Comparison:
    differences: list[Difference]
    problems: list[str]
    """Why some objects could not be compared, conflicts among them."""


def compare(
    cluster: Cluster, plan: Plan, only: str | None = None, *, drift: bool = False, primary: bool = False
) -> Comparison:
    """`only` is a pattern for `Kind/name`. `primary` narrows drift to the first container of each workload."""
    declared = [each for each in plan.objects if (not only or is_selected(each, [only])) and not is_migration(each)]
    keys = set(map(key_of, plan.objects))
    leftovers = [
        each
        for each in owned_objects(cluster, plan.namespace, plan.owner)
        if key_of(each) not in keys and (not only or is_selected(each, [only]))
    ]
    if only and not declared and not leftovers:
        raise WorldstackError(f'Stack {plan.sources.name} has no object "{only}". {choose_from(only, sorted(keys))}')
    live, problems = cluster.get_all(declared), []

    def sides(manifest: Manifest) -> tuple[Any, Any]:
        found = live.get(key_of(manifest))
        try:
            if found:
                require_ours(manifest, found)
            if drift or primary:
                return _drift(manifest, found, plan.sources.settings.ignore_drift)
            return _live_and_admitted(cluster, plan, manifest, found)
        except WorldstackError as error:
            problems.append(f"{key_of(manifest)}: {error}" if isinstance(error, ApiError) else str(error))
            return None, None

    pairs = zip(
        [*declared, *leftovers],
        [*in_parallel(sides, declared), *((_shown(each), None) for each in leftovers)],
        strict=True,
    )
    differences = [
        Difference(key_of(manifest), *(_primary_container(manifest, side) if primary else side for side in pair))
        for manifest, pair in pairs
    ]
    return Comparison([each for each in differences if each.live != each.wanted], sorted(problems))


def with_given_tag(cluster: Cluster, stack: Plan) -> Plan:
    """As `up` would deploy it, which stays on a tag that `--tag` has given."""
    sources, found = stack.sources, cluster.get(given_tag_map(stack.world, stack.namespace))
    last = found and {"given_tag": json.loads(found["data"]["given_tag"])}
    document = with_remembered_tag(sources.document, last)
    if document == sources.document and sources.config.tag == document.get("tag"):
        return stack
    return plan(sources_of(sources.project, sources.name, document, sources.secret_keys))


def owned_objects(cluster: Cluster, namespace: str, owner: str) -> list[Manifest]:
    """Whatever a stack has delivered to its namespace, of any kind, found without Pulumi's state."""
    versions = [
        "v1",
        *(group["preferredVersion"]["groupVersion"] for group in cluster.request("GET", "/apis")["groups"]),
    ]

    def kinds(version: str) -> list[tuple[str, str]]:
        with suppress(ApiError):  # An aggregated API that is down holds nothing of ours.
            served = cluster.kinds(version).items()
            return [
                (version, kind)
                for kind, about in served
                if about["namespaced"] and {"list", "patch"} <= set(about["verbs"])
            ]
        return []

    def members(version_and_kind: tuple[str, str]) -> list[Manifest]:
        with suppress(ApiError):  # What we may not list, we cannot have delivered.
            return cluster.find(*version_and_kind, namespace, f"{OWNER_LABEL}={owner}")
        return []

    found = in_parallel(members, (kind for group in in_parallel(kinds, versions) for kind in group))
    # Controllers copy labels to what they make, such as Endpoints.
    ours = [each for group in found for each in group if managers.we_own(each, ("metadata", "labels", OWNER_LABEL))]
    return [each for each in ours if not is_migration(each)]  # Those that have run are kept on purpose.


def _live_and_admitted(cluster: Cluster, plan: Plan, manifest: Manifest, live: Manifest | None) -> tuple[Any, Any]:
    """Of one moment. What another writer changed between the read and the dry run would show as a difference."""
    for look, _ in enumerate(polling(SETTLE_SECONDS)):
        live = cluster.get(manifest) if look else live
        admitted = _admitted(cluster, plan, manifest, live)
        sides = live and _shown(live), _shown(admitted)
        if sides[0] == sides[1] or value_at(live, _VERSION) == value_at(admitted, _VERSION):
            return sides
    raise WorldstackError(f"{key_of(manifest)} is changing too fast to be compared. Run this again.")


def _admitted(cluster: Cluster, plan: Plan, manifest: Manifest, live: Manifest | None) -> Manifest:
    try:
        return dry_run(cluster, manifest, live, client_side=is_selected(manifest, plan.sources.settings.client_side))
    except ApiError as error:
        if error.status == 404 and not live:
            return manifest  # Its namespace is yet to be made, and the server admits nothing into that.
        raise


def _shown(manifest: Manifest) -> Manifest:
    metadata = {key: value for key, value in manifest["metadata"].items() if key not in _BOOKKEEPING}
    if _LAST_APPLIED in metadata.get("annotations", {}):
        metadata["annotations"] = {key: value for key, value in metadata["annotations"].items() if key != _LAST_APPLIED}
    return {key: value for key, value in manifest.items() if key != "status"} | {"metadata": metadata}


def _drift(manifest: Manifest, live: Manifest | None, ignored: Iterable[str]) -> tuple[Any, Any]:
    if not live:
        return None, manifest
    passed_over = [*ignored, *seeded_paths(manifest)]
    wanted = without(dry_run_payload(manifest, live), passed_over)
    return _cut_down(without(_shown(live), passed_over), wanted, live, ()), wanted


def _cut_down(value: Any, wanted: Any, live: Manifest, path: FieldPath) -> Any:
    """A live value without what others added to its tables, and spelt as declared where it means the same.

    What was added to a list, such as a variable or a container, stays: that is drift.
    """
    if value is None and not wanted:
        return wanted  # The server drops false, 0 and "" where they are the default.
    if not isinstance(value, dict | list) or type(value) is not type(wanted):
        return wanted if matches(path, _QUANTITIES) and _same_quantity(value, wanted) else value
    inside, declared = children(value), children(wanted)
    kept = {step: _cut_down(inside.get(step), child, live, (*path, step)) for step, child in declared.items()}
    added = {
        step: child
        for step, child in inside.items()
        if step not in declared and (isinstance(value, list) or managers.we_own(live, (*path, step), [MANAGER]))
    }
    return rebuilt(value, {step: child for step, child in (kept | added).items() if child is not None})


def _same_quantity(one: object, other: object) -> bool:
    with suppress(ValueError):
        return parse_quantity(str(one)) == parse_quantity(str(other))
    return False


def _primary_container(manifest: Manifest, side: Any) -> Any:
    path = (*pod_spec_path(manifest), "containers")
    first = next(iter(children(value_at(manifest, path))), None)
    return first and value_at(side, (*path, first))
