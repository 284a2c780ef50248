"""Limits on patches and extra objects, which could otherwise undo what the settings promise."""

from collections.abc import Iterator
from contextlib import suppress

from worldstack.field_paths import children, leaves, parse_path, value_at, without
from worldstack.k8s.game.shards import SHARD_CONTAINER
from worldstack.k8s.objects.api_types import type_errors, type_of
from worldstack.k8s.objects.common import EXTRA_LABEL, INSTANCE_LABEL, Manifest, key_of
from worldstack.k8s.objects.declaration import is_selected, patched, seeded_paths
from worldstack.k8s.objects.patching import DIRECTIVE, merged
from worldstack.k8s.objects.pods import pod_spec_path
from worldstack.k8s.objects.workloads import RECREATE
from worldstack.options.delivery import DeliveryRules
from worldstack.options.values import parse_quantity
from worldstack.options.workloads import is_reserved
from worldstack.planning.extra_objects import IDENTITY
from worldstack.validation import choose_from, quoted

_SHARD_ENV = f"spec.template.spec.containers[{SHARD_CONTAINER}].env"
_WITH_PODS = ("v1", "apps/v1", "batch/v1")
_ONE_WRITER = (
    "spec.replicas",
    "spec.strategy",
    "spec.selector",
    f"spec.template.metadata.labels[{INSTANCE_LABEL}]",
)
_WITHOUT_A_LEASE = (
    "spec.template.spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution[0]",
    "spec.template.spec.nodeName",
)


def patch_errors(objects: list[Manifest], rules: DeliveryRules) -> Iterator[str]:
    seen = set()
    for manifest in objects:
        if (key := key_of(manifest)) in seen:
            yield f"objects: {key} is declared twice. To change an object that worldstack makes, use a patch."
        seen.add(key)
        after, patches = manifest, [patch for patch in rules.patches if is_selected(manifest, [patch.target])]
        if faults := [
            f'patches: "{it.target}": {fault}' for it in patches for fault in type_errors(it.merge, type_of(manifest))
        ]:
            yield from faults
            continue
        if patches:
            after = patched(manifest, rules)
            yield from change_errors(patched(manifest, DeliveryRules()), after, "patches: ")
        elif EXTRA_LABEL in manifest["metadata"].get("labels", ()):
            yield from (f"{key}: {fault}" for fault in _missing_parts(after))
        if is_selected(manifest, rules.client_side) and (seeded_paths(after) or manifest["kind"] == "Secret"):
            yield f"client_side: {key} is a Secret or has seeded fields, and either needs server-side apply."


def change_errors(before: Manifest, after: Manifest, subject: str = "") -> Iterator[str]:
    for path, why in _protected_field_changes(before, after):
        yield f"{subject}may not change {path} of {key_of(before)}, {why}."
    yield from (f"{key_of(before)}: {fault}" for fault in _missing_parts(after))


def unused_patterns(objects: list[Manifest], rules: DeliveryRules) -> Iterator[str]:
    for key, patterns in (("patches", [patch.target for patch in rules.patches]), ("client_side", rules.client_side)):
        for pattern in patterns:
            if not any(is_selected(manifest, [pattern]) for manifest in objects):
                yield f'{key}: "{pattern}" matches no object. `worldstack render` shows their kinds and names.'


def unused_removals(objects: list[Manifest], rules: DeliveryRules) -> Iterator[str]:
    for number, patch in enumerate(rules.patches):
        deletes = any(path[-1:] == (DIRECTIVE,) and value == "delete" for path, value in leaves(patch.merge))
        earlier = rules.model_copy(update={"patches": rules.patches[:number]})
        found = [
            patched(each, earlier)
            for each in objects
            if (patch.remove or deletes) and is_selected(each, [patch.target])
        ]
        for path in patch.remove if found else []:
            if all(without(each, [path]) == each for each in found):
                yield f'patches: "{path}" matches nothing in {patch.target}, so nothing is removed.'
        if found and deletes and all(merged(each, patch.merge) == each for each in found):
            yield f"patches: what is to be deleted matches nothing in {patch.target}."


def _missing_parts(manifest: Manifest) -> Iterator[str]:
    """What we must read later, and what a misspelt name leads to."""
    spec = pod_spec_path(manifest)
    for part in ("containers", "initContainers"):
        found = children(value_at(manifest, (*spec, part))) if manifest["apiVersion"] in _WITH_PODS else {}
        whole = [name for name, each in found.items() if value_at(each, ("image",))]
        for name in found.keys() - whole:
            yield f'container "{name}" has no image. Is it one of those that are there? {choose_from(name, whole)}'
    needed = {
        ("v1", "PersistentVolumeClaim"): ["spec.resources.requests.storage"],
        ("apps/v1", "Deployment"): ["spec.selector", "spec.template.spec.containers"],
        ("apps/v1", "StatefulSet"): ["spec.selector", "spec.template.spec.containers"],
    }
    for path in needed.get((manifest["apiVersion"], manifest["kind"]), []):
        if not (found_value := value_at(manifest, parse_path(path))):
            yield f"{path} is missing."
        elif path.endswith(".storage"):
            try:
                parse_quantity(found_value if isinstance(found_value, str) else quoted(found_value))
            except ValueError as error:
                yield f"{path}: {error}"
    for path in seeded_paths(manifest):
        try:
            if value_at(manifest, parse_path(path)) is None and without(manifest, [path]) != manifest:
                yield f'the seeded field "{path}" must go by the names of items, not by their positions or by *.'
        except ValueError as error:
            yield f"a seeded field: {error}"


def _protected_field_changes(before: Manifest, after: Manifest) -> Iterator[tuple[str, str]]:
    guarded = dict.fromkeys(IDENTITY, "which names it")
    if before["kind"] == "Secret":
        guarded |= dict.fromkeys(("data", "stringData"), "which is secret")
    if before["kind"] == "Deployment" and INSTANCE_LABEL in before["metadata"].get("labels", {}):
        paths = _ONE_WRITER + _WITHOUT_A_LEASE * ("affinity" in before["spec"]["template"]["spec"])
        guarded |= dict.fromkeys(paths, "which keeps its world to one writer")
        if value_at(after, ("spec", "strategy")) == RECREATE:
            del guarded["spec.strategy"]
        guarded[f"spec.template.spec.containers[{SHARD_CONTAINER}].command"] = "which is set by `entrypoint`"
        for manifest in (before, after):
            variables = filter(is_reserved, children(value_at(manifest, parse_path(_SHARD_ENV))))
            guarded |= {f"{_SHARD_ENV}[{name}]": "which has a setting of its own" for name in variables}
    handed_over = []
    with suppress(ValueError):  # Which is told apart.
        handed_over = list(map(parse_path, seeded_paths(after)))
    for path, why in guarded.items():
        steps = parse_path(path)
        if value_at(before, steps) != value_at(after, steps) or any(steps[: len(seed)] == seed for seed in handed_over):
            yield path, why
