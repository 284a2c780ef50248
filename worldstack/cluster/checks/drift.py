"""Comparing a live object with its bare declaration, without asking the API server."""

from collections.abc import Iterable
from typing import Any

from worldstack.cluster.apply import field_managers as managers
from worldstack.cluster.apply.ownership import dry_run_payload
from worldstack.field_paths import FieldPath, children, matches, rebuilt, without
from worldstack.k8s.objects.common import Manifest
from worldstack.k8s.objects.declaration import MANAGER, seeded_paths
from worldstack.options.values import parse_quantity

_BOOKKEEPING = ("managedFields", "resourceVersion", "generation", "uid", "creationTimestamp")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"  # A copy of the object, a Secret's values included.
_QUANTITIES = ("**.requests.*", "**.limits.*", "**.sizeLimit", "**.hard.*")


def without_bookkeeping(manifest: Manifest) -> Manifest:
    metadata = {key: value for key, value in manifest["metadata"].items() if key not in _BOOKKEEPING}
    if _LAST_APPLIED in metadata.get("annotations", {}):
        metadata["annotations"] = {key: value for key, value in metadata["annotations"].items() if key != _LAST_APPLIED}
    return {key: value for key, value in manifest.items() if key != "status"} | {"metadata": metadata}


def live_and_declared(manifest: Manifest, live: Manifest | None, ignored: Iterable[str]) -> tuple[Any, Any]:
    """The two sides to compare. They are equal unless the object has drifted."""
    if not live:
        return None, manifest
    passed_over = [*ignored, *seeded_paths(manifest)]
    declared = without(dry_run_payload(manifest, live), passed_over)
    actual = without(without_bookkeeping(live), passed_over)
    return _cut_down(actual, declared, live, ()), declared


def _cut_down(value: Any, wanted: Any, live: Manifest, path: FieldPath) -> Any:
    """A live value without what others added to its tables, and spelt as declared where it means the same.

    What was added to a list, such as a variable or a container, stays: that is drift.
    """
    if value is None and not wanted:
        return wanted  # The server drops false, 0 and "" where they are the default.
    if not isinstance(value, dict | list) or type(value) is not type(wanted):
        is_same_quantity = matches(path, _QUANTITIES) and _are_equal_quantities(value, wanted)
        return wanted if is_same_quantity else value

    actual, declared = children(value), children(wanted)
    kept = {step: _cut_down(actual.get(step), child, live, (*path, step)) for step, child in declared.items()}
    for step, child in actual.items():
        if step not in declared and (isinstance(value, list) or managers.we_own(live, (*path, step), [MANAGER])):
            kept[step] = child
    return rebuilt(value, {step: child for step, child in kept.items() if child is not None})


def _are_equal_quantities(one: object, other: object) -> bool:
    try:
        return parse_quantity(str(one)) == parse_quantity(str(other))
    except ValueError:
        return False
