"""Which of a plan's objects are just as Pulumi last delivered them, so that a run may leave them out."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import to_json

from worldstack.field_paths import value_at, with_value
from worldstack.k8s.objects.common import INSTANCE_LABEL, REVISION_ANNOTATION, Manifest, key_of
from worldstack.k8s.objects.declaration import is_selected, without_seeds
from worldstack.placeholders import has_placeholder
from worldstack.planning.plan import Plan

_POD_ANNOTATIONS = ("spec", "template", "metadata", "annotations")


class Delivered(NamedTuple):
    """One object in Pulumi's state."""

    declared: Manifest
    live: Manifest
    """As Pulumi last read it from the cluster."""


def plan_digest(plan: Plan) -> str:
    return hashlib.sha256(to_json(plan.objects)).hexdigest()


def unchanged_objects(plan: Plan, delivered: Mapping[str, Delivered]) -> list[str]:
    """Their keys. Only the instances' own objects count, since the others are few."""
    keys = []
    for manifest in plan.parts["game"]:
        key = key_of(manifest)
        is_of_instance = INSTANCE_LABEL in manifest["metadata"]["labels"]
        if not is_of_instance or key not in delivered or is_selected(manifest, plan.sources.settings.client_side):
            continue
        declared, live = delivered[key]
        if _with_revisions_of(declared, without_seeds(manifest)) == declared and _includes(live, declared):
            keys.append(key)
    return keys


def _with_revisions_of(declared: Manifest, manifest: Manifest) -> Manifest:
    """Only the program knows the revision of a secret address. It leaves nothing out if such an address has changed."""
    for name, value in (value_at(manifest, _POD_ANNOTATIONS) or {}).items():
        if name.startswith(REVISION_ANNOTATION) and has_placeholder(value):
            path = (*_POD_ANNOTATIONS, name)
            manifest = with_value(manifest, path, value_at(declared, path))
    return manifest


def _includes(live: Any, declared: Any) -> bool:
    """The provider compares a declaration with the live object too, so any difference is for it to judge."""
    if isinstance(declared, dict):
        return isinstance(live, dict) and all(_includes(live.get(key), value) for key, value in declared.items())
    if isinstance(declared, list):
        return isinstance(live, list) and len(live) == len(declared) and all(map(_includes, live, declared))
    return bool(live == declared)
