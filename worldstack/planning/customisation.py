"""Limits on patches and extra objects, which could otherwise undo what the settings promise."""

from collections.abc import Iterator
from typing import Any

from worldstack.k8s.declaration import DeliveryRules, is_selected, patched, seeded_paths
from worldstack.k8s.game import manifests
from worldstack.k8s.objects import EXTRA_LABEL, INSTANCE_LABEL, Manifest, key_of
from worldstack.k8s.options import ManifestOptions, is_reserved
from worldstack.k8s.paths import children, parse_path, value_at
from worldstack.k8s.shards import SHARD_CONTAINER
from worldstack.merging import merge
from worldstack.world import World

_SHARD_ENV = f"spec.template.spec.containers[{SHARD_CONTAINER}].env"
_IDENTITY = ("apiVersion", "kind", "metadata.name", "metadata.namespace")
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


def extra_objects(documents: list[Any], namespace: str, problems: list[str]) -> list[Manifest]:
    objects = []
    for number, document in enumerate(documents):
        api_version, kind, name, own_namespace = (value_at(document, parse_path(path)) for path in _IDENTITY)
        if not all(value and isinstance(value, str) for value in (api_version, kind, name)):
            problems.append(f"objects[{number}]: needs apiVersion, kind and metadata.name, each as text.")
        elif own_namespace not in (None, namespace):
            problems.append(
                f'objects: {key_of(document)} is for namespace "{own_namespace}". Remove that line to use the stack\'s.'
            )
        elif kind == "Secret" and (document.get("data") or document.get("stringData")):
            problems.append(
                f"objects: {key_of(document)} holds secret values. Make it by hand, or with an ExternalSecret."
            )
        else:
            # To Pulumi another version is another resource, whose arrival deletes this one. The label makes that loud.
            labels = {EXTRA_LABEL: api_version.rpartition("/")[2]}
            objects.append(merge(document, {"metadata": {"namespace": namespace, "labels": labels}}))
    return objects


def with_patched_routes(world: World, game: ManifestOptions, rules: DeliveryRules) -> ManifestOptions:
    """With a route for each instance, if a pattern names one of those objects and nothing that replaces them."""
    patterns = [*(patch.target for patch in rules.patches), *rules.client_side]
    if not (patterns and game.has_gate):
        return game
    apart = game.model_copy(update={"gate": game.gate.model_copy(update={"route_each_instance": True})})
    usual = manifests(world, game)
    keys = set(map(key_of, usual))
    others = [each for each in manifests(world, apart) if key_of(each) not in keys]
    unmatched = [pattern for pattern in patterns if not any(is_selected(each, [pattern]) for each in usual)]
    return apart if any(is_selected(each, unmatched) for each in others) else game


def patch_errors(objects: list[Manifest], rules: DeliveryRules) -> Iterator[str]:
    seen = set()
    for manifest in objects:
        if (key := key_of(manifest)) in seen:
            yield f"objects: {key} is declared twice. To change an object that worldstack makes, use a patch."
        seen.add(key)
        after = patched(manifest, rules.patches)
        if after is not manifest:
            yield from (
                f"patches: may not change {path} of {key}, {why}."
                for path, why in _protected_field_changes(manifest, after)
            )
        if is_selected(manifest, rules.client_side) and (seeded_paths(after) or manifest["kind"] == "Secret"):
            yield f"client_side: {key} is a Secret or has seeded fields, and either needs server-side apply."


def unused_patterns(objects: list[Manifest], rules: DeliveryRules) -> Iterator[str]:
    for key, patterns in (("patches", [patch.target for patch in rules.patches]), ("client_side", rules.client_side)):
        for pattern in patterns:
            if not any(is_selected(manifest, [pattern]) for manifest in objects):
                yield f'{key}: "{pattern}" matches no object. `worldstack render` shows their kinds and names.'


def _protected_field_changes(before: Manifest, after: Manifest) -> Iterator[tuple[str, str]]:
    guarded = dict.fromkeys(_IDENTITY, "which names it")
    if before["kind"] == "Secret":
        guarded |= dict.fromkeys(("data", "stringData"), "which is secret")
    if before["kind"] == "Deployment" and INSTANCE_LABEL in before["metadata"].get("labels", {}):
        paths = _ONE_WRITER + _WITHOUT_A_LEASE * ("affinity" in before["spec"]["template"]["spec"])
        guarded |= dict.fromkeys(paths, "which keeps its world to one writer")
        guarded[f"spec.template.spec.containers[{SHARD_CONTAINER}].command"] = "which is set by `entrypoint`"
        for manifest in (before, after):
            variables = filter(is_reserved, children(value_at(manifest, parse_path(_SHARD_ENV))))
            guarded |= {f"{_SHARD_ENV}[{name}]": "which has a setting of its own" for name in variables}
    handed_over = list(map(parse_path, seeded_paths(after)))
    for path, why in guarded.items():
        steps = parse_path(path)
        if value_at(before, steps) != value_at(after, steps) or any(steps[: len(seed)] == seed for seed in handed_over):
            yield path, why
