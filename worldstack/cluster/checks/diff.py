"""Comparing the live objects with the plan: with what the API server would admit, or with the bare declaration."""

import difflib
from dataclasses import dataclass, field
from typing import Any

from worldstack.cluster.api.client import ApiError, Cluster, in_parallel
from worldstack.cluster.api.waiting import SETTLE_SECONDS, polling
from worldstack.cluster.apply.ownership import dry_run, require_ours
from worldstack.cluster.checks.drift import live_and_declared, without_bookkeeping
from worldstack.cluster.checks.owned import owned_objects
from worldstack.errors import WorldstackError, could_not_check
from worldstack.field_paths import children, leaves, matches, value_at, with_value
from worldstack.history.changes import Step
from worldstack.inputs.request import GivenTag
from worldstack.inputs.sources import Sources
from worldstack.k8s.objects.common import Manifest, key_of
from worldstack.k8s.objects.declaration import is_selected
from worldstack.k8s.objects.jobs import runs_before_rollout
from worldstack.k8s.objects.pods import pod_spec_path
from worldstack.keeper.formats.paths import WEBHOOK_FILE
from worldstack.planning.description import given_tag_map, read_given_tag
from worldstack.planning.plan import Plan
from worldstack.redaction import HIDDEN, is_secret_name, redact
from worldstack.validation import choose_from
from worldstack.yaml_text import to_yaml

_VERSION = ("metadata", "resourceVersion")


@dataclass(frozen=True)
class Difference:
    key: str
    live: Any
    """None for an object to be created."""
    wanted: Any
    """None for an object to be removed."""
    step: Step | None = field(default=None, repr=False, compare=False)
    """The whole object's way from the one to the other, however narrow the comparison was."""

    @property
    def action(self) -> str:
        if self.live is None:
            return "create"
        return "remove" if self.wanted is None else "update"

    @property
    def text(self) -> str:
        old = _yaml_lines(self._masked(self.live, self.wanted, "live"))
        new = _yaml_lines(self._masked(self.wanted, self.live, "declared"))
        return redact("".join(difflib.unified_diff(old, new, f"live/{self.key}", f"declared/{self.key}")))

    def _masked(self, side: Any, other: Any, label: str) -> Any:
        """Secret values are hidden. One that differs from the other side gets a label, so that the diff shows it."""
        for path, value in leaves(side):
            is_secret_variable = matches(path, ["**.env.*.value"]) and is_secret_name(path[-2])
            is_secret_data = self.key.startswith("Secret/") and path[:-1] == ("data",)
            if is_secret_variable or is_secret_data or path == ("data", WEBHOOK_FILE):
                differs = value_at(other, path) not in (None, value)
                side = with_value(side, path, f"{HIDDEN} ({label})" if differs else HIDDEN)
        return side


def _yaml_lines(side: Any) -> list[str]:
    if side is None:
        return []
    return to_yaml([side], sort_keys=True).splitlines(keepends=True)


@dataclass(frozen=True)
class Comparison:
    differences: list[Difference]
    problems: list[str]
    """Why some objects could not be compared. Conflicts are among them."""


def deployed_given_tag(cluster: Cluster, sources: Sources) -> GivenTag | None:
    """The tag from `up --tag` that the stack runs, if any. `up` would stay on it, so a diff must too."""
    found = cluster.get(given_tag_map(sources))
    return read_given_tag(found) if found else None


def compare(
    cluster: Cluster, plan: Plan, only: str | None = None, *, drift: bool = False, primary: bool = False
) -> Comparison:
    """`only` is a pattern for `Kind/name`. `primary` narrows drift to the first container of each workload."""
    patterns = [only or "*/*"]
    keys = {key_of(each) for each in plan.objects}
    declared = [each for each in plan.objects if is_selected(each, patterns) and not runs_before_rollout(each)]
    owned = owned_objects(cluster, plan.namespace, plan.owner)
    leftovers = [each for each in owned if is_selected(each, patterns) and key_of(each) not in keys]
    if only and not declared and not leftovers:
        raise WorldstackError(f'Stack {plan.sources.name} has no object "{only}". {choose_from(only, sorted(keys))}')

    live_objects, unreadable = _read_live(cluster, declared)
    declared = [each for each in declared if key_of(each) not in unreadable]
    if unreadable:
        could_not_check(f"{', '.join(unreadable)}, which {cluster.name} may not read.")
    problems = []

    def difference(manifest: Manifest, live: Any, wanted: Any, step: Step) -> Difference:
        if primary:
            live, wanted = _primary_container(manifest, live), _primary_container(manifest, wanted)
        return Difference(key_of(manifest), live, wanted, step)

    def compare_one(manifest: Manifest) -> Difference:
        live = live_objects.get(key_of(manifest))
        try:
            if live:
                require_ours(manifest, live)
            if drift or primary:
                sides = live_and_declared(manifest, live, plan.sources.settings.ignore_drift)
            else:
                sides = _live_and_admitted(cluster, plan, manifest, live)
            if sides[0] == sides[1]:
                return Difference(key_of(manifest), None, None)
            return difference(manifest, *sides, Step(*live_and_declared(manifest, live, ())))
        except ApiError as error:
            problems.append(f"{key_of(manifest)}: {error}")
        except WorldstackError as error:
            problems.append(str(error))
        return Difference(key_of(manifest), None, None)

    differences = list(in_parallel(compare_one, declared))
    differences += [difference(each, without_bookkeeping(each), None, Step(each, None)) for each in leftovers]
    return Comparison([each for each in differences if each.live != each.wanted], sorted(problems))


def _read_live(cluster: Cluster, declared: list[Manifest]) -> tuple[dict[str, Manifest], list[str]]:
    """The objects that exist, and the keys of those that we may not read. A viewer may read no Secret."""
    denials: list[str] = []
    found = cluster.get_all(declared, denials.append)
    if not denials:
        return found, []
    unreadable = []
    for manifest in declared:
        try:
            if key_of(manifest) not in found and (live := cluster.get(manifest)):
                found[key_of(manifest)] = live
        except ApiError as error:
            if error.status != 403:
                raise
            unreadable.append(key_of(manifest))
    return found, unreadable


def _live_and_admitted(cluster: Cluster, plan: Plan, manifest: Manifest, live: Manifest | None) -> tuple[Any, Any]:
    """Both sides must be of one moment, or another writer's change between the two would show as a difference."""
    for _ in polling(SETTLE_SECONDS):
        admitted = _admitted(cluster, plan, manifest, live)
        shown_live = without_bookkeeping(live) if live else None
        shown_admitted = without_bookkeeping(admitted)
        if shown_live == shown_admitted or value_at(live, _VERSION) == value_at(admitted, _VERSION):
            return shown_live, shown_admitted
        live = cluster.get(manifest)
    raise WorldstackError(f"{key_of(manifest)} is changing too fast to be compared. Run this again.")


def _admitted(cluster: Cluster, plan: Plan, manifest: Manifest, live: Manifest | None) -> Manifest:
    try:
        return dry_run(cluster, manifest, live, client_side=is_selected(manifest, plan.sources.settings.client_side))
    except ApiError as error:
        if error.status == 404 and not live:
            return manifest  # Its namespace is yet to be made, and the server admits nothing into that.
        raise


def _primary_container(manifest: Manifest, side: Any) -> Any:
    path = (*pod_spec_path(manifest), "containers")
    names = list(children(value_at(manifest, path)))
    return value_at(side, (*path, names[0])) if names else None
