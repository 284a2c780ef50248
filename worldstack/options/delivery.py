"""The settings of delivery: patches, mirrors and how objects travel."""

from typing import Annotated

from pydantic import Field, JsonValue

from worldstack.options.values import PathText, check_image, checked, matching
from worldstack.validation import Model


def _check_mirror(mirror: str) -> str:
    mirror = mirror.rstrip("/")
    check_image(f"{mirror}/image")
    return mirror


Mirror = Annotated[str, checked(_check_mirror)]
ObjectPattern = Annotated[str, matching(r"[\w*?.-]+/[^/\s]+", 'Kind/name, such as "Deployment/arena-game-*"')]


class Patch(Model):
    target: ObjectPattern
    """The objects to change, written as `Kind/name`. A `*` matches anything."""
    merge: dict[str, JsonValue] = Field(default_factory=dict)
    """This is merged into each object, as `kubectl patch` would merge it."""
    remove: list[PathText] = Field(default_factory=list)
    """The fields at these paths are removed before the merge."""


class DeliveryRules(Model):
    patches: list[Patch] = Field(default_factory=list)
    """Patches make the changes to objects that no setting covers. A stack's patches are applied after its tier's."""
    keep_empty: list[PathText] = Field(default_factory=list)
    """worldstack removes `{}` and `[]` from its own objects, but keeps them at these paths too. It never removes them
    from your objects."""
    image_mirror: Mirror | None = None
    """This replaces the registry in each helper's default image. An example is `mirror.example.com/hub`."""
    client_side: list[ObjectPattern] = Field(default_factory=list)
    """These objects are delivered by client-side apply, which overwrites other writers' changes instead of reporting
    them."""
