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


class Unchanged(NamedTuple):
    keys: list[str]
    revisions: dict[str, str]
    """By placeholder, the revisions of secret addresses that those objects have. Only the program can check them."""


def plan_digest(plan: Plan) -> str:
    return hashlib.sha256(to_json(plan.objects)).hexdigest()


def deployed_digest(of_plan: str, revisions: Mapping[str, str]) -> str:
    """A plan has only placeholders for its secret addresses, so two runs of it may deploy different objects."""
    return hashlib.sha256(to_json([of_plan, sorted(revisions.items())])).hexdigest()


def unchanged_objects(plan: Plan, delivered: Mapping[str, Delivered]) -> Unchanged:
    """Only the instances' own objects count, since the others are few."""
    found = Unchanged([], {})
    for manifest in plan.parts["game"]:
        key = key_of(manifest)
        is_of_instance = INSTANCE_LABEL in manifest["metadata"]["labels"]
        if not is_of_instance or key not in delivered or is_selected(manifest, plan.sources.settings.client_side):
            continue
        declared, live = delivered[key]
        wanted = without_seeds(manifest)
        for name, mark in _pending_revisions(manifest).items():
            path = (*_POD_ANNOTATIONS, name)
            revision = found.revisions.setdefault(mark, str(value_at(declared, path)))
            wanted = with_value(wanted, path, revision)
        if wanted == declared and _includes(live, declared):
            found.keys.append(key)
    return found


def _pending_revisions(manifest: Manifest) -> dict[str, str]:
    annotations = value_at(manifest, _POD_ANNOTATIONS) or {}
    return {
        name: value
        for name, value in annotations.items()
        if name.startswith(REVISION_ANNOTATION) and has_placeholder(value)
    }


def _includes(live: Any, declared: Any) -> bool:
    """The provider compares a declaration with the live object too, so any difference is for it to judge."""
    if isinstance(declared, dict):
        return isinstance(live, dict) and all(_includes(live.get(key), value) for key, value in declared.items())
    if isinstance(declared, list):
        return isinstance(live, list) and len(live) == len(declared) and all(map(_includes, live, declared))
    return bool(live == declared)
