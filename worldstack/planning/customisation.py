"""Limits on patches and extra objects, which could otherwise undo what the settings promise."""

from collections.abc import Iterator

from worldstack.field_paths import children, leaves, parse_path, value_at, without
from worldstack.k8s.game.shards import SHARD_CONTAINER
from worldstack.k8s.objects.api_types import field_errors, type_of
from worldstack.k8s.objects.api_values import DIRECTIVE
from worldstack.k8s.objects.common import INSTANCE_LABEL, Manifest, is_extra, key_of
from worldstack.k8s.objects.declaration import is_selected, patched, seeded_paths
from worldstack.k8s.objects.patching import merged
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
_READ_LATER = {
    ("v1", "PersistentVolumeClaim"): ["spec.resources.requests.storage"],
    ("apps/v1", "Deployment"): ["spec.selector", "spec.template.spec.containers"],
    ("apps/v1", "StatefulSet"): ["spec.selector", "spec.template.spec.containers"],
}
"""Fields that worldstack itself reads from any object of these kinds."""


def patch_errors(objects: list[Manifest], rules: DeliveryRules) -> Iterator[str]:
    seen = set()
    for manifest in objects:
        key = key_of(manifest)
        if key in seen:
            yield f"objects: {key} is declared twice. To change an object that worldstack makes, use a patch."
        seen.add(key)

        patches = [patch for patch in rules.patches if is_selected(manifest, [patch.target])]
        faults = []
        for patch in patches:
            faults += [f'patches: "{patch.target}": {fault}' for fault in field_errors(patch.merge, type_of(manifest))]
        if faults:
            yield from faults
            continue

        after = manifest
        if patches:
            after = patched(manifest, rules)
            yield from change_errors(patched(manifest, DeliveryRules()), after, "patches: ")
        elif is_extra(manifest):
            yield from (f"{key}: {fault}" for fault in _errors_of_the_whole(after))
        if is_selected(manifest, rules.client_side) and (seeded_paths(after) or manifest["kind"] == "Secret"):
            yield f"client_side: {key} is a Secret or has seeded fields, and either needs server-side apply."


def change_errors(before: Manifest, after: Manifest, subject: str = "") -> Iterator[str]:
    for path, why in _protected_field_changes(before, after):
        yield f"{subject}may not change {path} of {key_of(before)}, {why}."
    yield from (f"{key_of(before)}: {fault}" for fault in _errors_of_the_whole(after))


def unused_patterns(objects: list[Manifest], rules: DeliveryRules) -> Iterator[str]:
    for key, patterns in (("patches", [patch.target for patch in rules.patches]), ("client_side", rules.client_side)):
        for pattern in patterns:
            if not any(is_selected(manifest, [pattern]) for manifest in objects):
                yield f'{key}: "{pattern}" matches no object. `worldstack render` shows their kinds and names.'


def unused_removals(objects: list[Manifest], rules: DeliveryRules) -> Iterator[str]:
    for number, patch in enumerate(rules.patches):
        deletes = any(path[-1:] == (DIRECTIVE,) and value == "delete" for path, value in leaves(patch.merge))
        if not (patch.remove or deletes):
            continue
        earlier = rules.model_copy(update={"patches": rules.patches[:number]})
        targets = [patched(each, earlier) for each in objects if is_selected(each, [patch.target])]
        if not targets:
            continue
        for path in patch.remove:
            if all(without(each, [path]) == each for each in targets):
                yield f'patches: "{path}" matches nothing in {patch.target}, so nothing is removed.'
        if deletes and all(merged(each, patch.merge) == each for each in targets):
            yield f"patches: what is to be deleted matches nothing in {patch.target}."


def _errors_of_the_whole(manifest: Manifest) -> Iterator[str]:
    yield from _containers_without_image(manifest)
    yield from _requests_above_limits(manifest)
    yield from _missing_fields(manifest)
    yield from _seed_errors(manifest)


def _containers_without_image(manifest: Manifest) -> Iterator[str]:
    """A patch that misspells a container's name adds a container with no image."""
    if manifest["apiVersion"] not in _WITH_PODS:
        return
    for part in ("containers", "initContainers"):
        containers = children(value_at(manifest, (*pod_spec_path(manifest), part)))
        whole = [name for name, container in containers.items() if value_at(container, ("image",))]
        for name in containers.keys() - whole:
            yield f'container "{name}" has no image. Is it one of those that are there? {choose_from(name, whole)}'


def _requests_above_limits(manifest: Manifest) -> Iterator[str]:
    """A patch may raise a request, and leave the limit that is there."""
    if manifest["apiVersion"] not in _WITH_PODS:
        return
    for part in ("containers", "initContainers"):
        for name, container in children(value_at(manifest, (*pod_spec_path(manifest), part))).items():
            limits = children(value_at(container, ("resources", "limits")))
            for resource, request in children(value_at(container, ("resources", "requests"))).items():
                if _is_above(request, limits.get(resource)):
                    yield f'container "{name}": the request for {resource} ({request}) is above its limit.'


def _is_above(request: object, limit: object) -> bool:
    try:
        return parse_quantity(str(request)) > parse_quantity(str(limit))
    except ValueError:  # One of them is left out.
        return False


def _missing_fields(manifest: Manifest) -> Iterator[str]:
    for path in _READ_LATER.get((manifest["apiVersion"], manifest["kind"]), []):
        value = value_at(manifest, parse_path(path))
        if not value:
            yield f"{path} is missing."
        elif path.endswith(".storage"):
            try:
                parse_quantity(value if isinstance(value, str) else quoted(value))
            except ValueError as error:
                yield f"{path}: {error}"


def _seed_errors(manifest: Manifest) -> Iterator[str]:
    for path in seeded_paths(manifest):
        try:
            if value_at(manifest, parse_path(path)) is None and without(manifest, [path]) != manifest:
                yield f'the seeded field "{path}" must go by the names of items, not by their positions or by *.'
        except ValueError as error:
            yield f"a seeded field: {error}"


def _protected_field_changes(before: Manifest, after: Manifest) -> Iterator[tuple[str, str]]:
    """Each protected field that was changed, or left to another writer, with the reason that it is protected."""
    try:
        seeds = [parse_path(path) for path in seeded_paths(after)]
    except ValueError:  # `_seed_errors` reports it.
        seeds = []
    for path, why in _protected_fields(before, after).items():
        steps = parse_path(path)
        is_seeded = any(steps[: len(seed)] == seed for seed in seeds)
        if is_seeded or value_at(before, steps) != value_at(after, steps):
            yield path, why


def _protected_fields(before: Manifest, after: Manifest) -> dict[str, str]:
    fields = dict.fromkeys(IDENTITY, "which names it")
    if before["kind"] == "Secret":
        fields |= dict.fromkeys(("data", "stringData"), "which is secret")
    if before["kind"] != "Deployment" or INSTANCE_LABEL not in before["metadata"].get("labels", {}):
        return fields

    one_writer = list(_ONE_WRITER)
    if "affinity" in before["spec"]["template"]["spec"]:
        one_writer += _WITHOUT_A_LEASE
    if value_at(after, ("spec", "strategy")) == RECREATE:
        one_writer.remove("spec.strategy")
    fields |= dict.fromkeys(one_writer, "which keeps its world to one writer")
    fields[f"spec.template.spec.containers[{SHARD_CONTAINER}].command"] = "which is set by `entrypoint`"
    for manifest in (before, after):
        for name in children(value_at(manifest, parse_path(_SHARD_ENV))):
            if is_reserved(name):
                fields[f"{_SHARD_ENV}[{name}]"] = "which has a setting of its own"
    return fields
