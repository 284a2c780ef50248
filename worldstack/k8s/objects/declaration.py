"""The last step before delivery: patches, ownership and pruning. `render`, `diff` and Pulumi all take this one path."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from pydantic_core import to_json

from worldstack.field_paths import FieldPath, children, matches, rebuilt, value_at, with_value, without
from worldstack.k8s.objects.common import OWNER_LABEL, SEEDS_ANNOTATION, Manifest, is_extra, key_of
from worldstack.k8s.objects.mirrors import mirrored
from worldstack.k8s.objects.patching import merged
from worldstack.k8s.objects.pods import pod_spec_path
from worldstack.merging import merge
from worldstack.names import LABEL, MAX_LABEL, dns_label
from worldstack.options.delivery import DeliveryRules, Patch

MANAGER = "worldstack"

MEANINGFUL_EMPTIES = (
    "**.emptyDir",
    "**.podSelector",
    "**.namespaceSelector",
    "**.labelSelector",
    "spec.selector",
    "spec.ingress.*",
    "spec.egress.*",
    "spec.selfSigned",
    "**.subresources.status",
)
"""Where `{}` says something: a kind of volume, "select everything", "allow everything"."""


def is_selected(manifest: Manifest, patterns: Iterable[str]) -> bool:
    keys = {key_of(manifest).lower(), f"{manifest['kind']}/{manifest['metadata']['name']}".lower()}
    return any(fnmatchcase(key, pattern.lower()) for pattern in patterns for key in keys)


def owner_of(project: str, stack: str) -> str:
    """The label value that marks the objects of one stack of one Pulumi project."""
    owner = f"{project}.{stack}"
    if len(owner) <= MAX_LABEL and LABEL.fullmatch(project) and LABEL.fullmatch(stack):
        return owner
    return dns_label(owner)


def declare(objects: Iterable[Manifest], owner: str, rules: DeliveryRules) -> list[Manifest]:
    """The objects exactly as they are delivered."""
    declared = []
    for manifest in objects:
        manifest = patched(manifest, rules)
        manifest = mirrored(manifest, rules.image_mirror)
        manifest = _with_restart_policy(manifest)
        declared.append(owned(manifest, owner))
    return declared


def patched(manifest: Manifest, rules: DeliveryRules) -> Manifest:
    """Only what we wrote is pruned. In a user's object or patch, `{}` and `[]` may mean something."""
    patches = [patch for patch in rules.patches if is_selected(manifest, [patch.target])]
    if is_extra(manifest):
        manifest = _without_nulls(manifest)
    elif _may_need_pruning(manifest):
        manifest = prune(manifest, (*MEANINGFUL_EMPTIES, *rules.keep_empty))
    for patch in patches:
        manifest = _with_port_names(_apply(patch, manifest))
    return manifest


def _apply(patch: Patch, manifest: Manifest) -> Manifest:
    # These keys are put back if the patch removes them, so that the checks can say which object it has spoilt.
    essentials = {"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "metadata": {}}
    reduced = essentials | without(manifest, patch.remove)
    return essentials | merged(reduced, patch.merge)


def seeded_paths(manifest: Manifest) -> list[str]:
    paths = manifest["metadata"].get("annotations", {}).get(SEEDS_ANNOTATION) or ""
    return [path.strip() for path in paths.split(",") if path.strip()]


def without_seeds(manifest: Manifest) -> Manifest:
    """What we go on declaring once the object exists."""
    paths = seeded_paths(manifest)
    return without(manifest, paths) if paths else manifest


def prune(value: Any, meaningful: Iterable[str] = MEANINGFUL_EMPTIES, path: FieldPath = ()) -> Any:
    """A copy without nulls, `{}` and `[]`, which would make us own fields that we say nothing about."""
    kept = {}
    for step, child in children(value).items():
        if isinstance(child, (dict, list)):
            pruned = prune(child, meaningful, (*path, step))
            if pruned or matches((*path, step), meaningful):
                kept[step] = pruned
        elif child is not None:
            kept[step] = child
    return rebuilt(value, kept)


def _may_need_pruning(manifest: Manifest) -> bool:
    """Few objects do. Pruning them all would copy the parts that a pool shares, and nearly double a large render."""
    text = to_json(manifest).replace(b'"emptyDir":{}', b"")
    return b"{}" in text or b"[]" in text or b"null" in text


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(child) for name, child in value.items() if child is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value


def _with_port_names(manifest: Manifest) -> Manifest:
    """A Service with a second port must name each."""
    is_service = (manifest["apiVersion"], manifest["kind"]) == ("v1", "Service")
    second_port = value_at(manifest, ("spec", "ports", "1"))
    if not (is_service and second_port):
        return manifest
    ports = []
    for port in manifest["spec"]["ports"]:
        default_name = f"{port.get('protocol', 'port')}-{port.get('port')}".lower()
        ports.append({"name": default_name} | port)
    return merge(manifest, {"spec": {"ports": ports}})


def owned(manifest: Manifest, owner: str) -> Manifest:
    annotations = {"pulumi.com/patchFieldManager": MANAGER}
    if manifest["kind"] != "Namespace":
        # The provider's own wait takes ten minutes to notice a crash. For a Namespace it only awaits deletion.
        annotations["pulumi.com/skipAwait"] = "true"
    labels = {"app.kubernetes.io/managed-by": MANAGER, OWNER_LABEL: owner}
    return merge(manifest, {"metadata": {"labels": labels, "annotations": annotations}})


def _with_restart_policy(manifest: Manifest) -> Manifest:
    """A pod's default, Always, is the one policy that a Job may not have."""
    if manifest["kind"] not in ("Job", "CronJob") or not manifest["apiVersion"].startswith("batch/"):
        return manifest
    path = (*pod_spec_path(manifest), "restartPolicy")
    wants_restarts = value_at(manifest, path) in ("OnFailure", "Always")
    job_spec = path[:-3]
    has_failure_policy = value_at(manifest, (*job_spec, "podFailurePolicy"))  # That allows only Never.
    policy = "OnFailure" if wants_restarts and not has_failure_policy else "Never"
    changed: Manifest = with_value(manifest, path, policy)
    return changed
