"""Saying what changed from one config, or one release, to the next."""

from collections.abc import Mapping
from typing import Any

from worldstack.errors import listed
from worldstack.field_paths import FieldPath, leaves
from worldstack.history.releases import Release

_SHOWN_VALUES = ("image", "tag", "pool_size")
_TOLD_ELSEWHERE = ("tag", "given_tag", "commit", "world")


def config_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[FieldPath, str]:
    """A phrase for each key that changed. Most values are left out, since they may be sensitive."""
    before, after = _values(old), _values(new)
    changes = {}
    for path in before | after:
        if before.get(path) == after.get(path):
            continue
        key = ".".join(path)
        if path not in after:
            changes[path] = f"remove {key}"
        elif path[-1] in _SHOWN_VALUES:
            changes[path] = f"set {key} to {after[path]}"
        else:
            changes[path] = f"set {key}"
    return changes


def release_changes(before: Release | None, release: Release) -> list[str]:
    """`before` is the last release that succeeded before this one."""
    changes = []
    if release.returns_to:
        changes.append(f"back to {release.returns_to}")
    if release.tag and not (before and before.tag == release.tag):
        changes.append(f"tag {release.tag}")
    old_images = before.images if before else {}
    if names := [name for name, image in release.images.items() if old_images.get(name) != image]:
        changes.append(f"image of {listed(names)}")
    if not before:
        return changes

    edits = config_changes(before.config, release.config)
    if settings := [text for path, text in edits.items() if path[0] not in _TOLD_ELSEWHERE and path[-1] != "image"]:
        changes.append(listed(settings, 3))
    if before.files not in ("", release.files):
        changes.append("the tier, world.toml or another file")
    return changes


def _values(config: Mapping[str, Any]) -> dict[FieldPath, Any]:
    return {path: value for path, value in leaves(config) if value not in ({}, None)}
