"""The settings of delivery: patches, mirrors and how objects travel."""

from typing import Annotated

from pydantic import Field, JsonValue

from worldstack.options.values import PathText, check_image, checked, matching
from worldstack.validation import Model

Mirror = Annotated[str, checked(lambda place: check_image(f"{place.rstrip('/')}/image").removesuffix("/image"))]

ObjectPattern = Annotated[str, matching(r"[\w*?.-]+/[^/\s]+", 'Kind/name, such as "Deployment/arena-game-*"')]


class Patch(Model):
    target: ObjectPattern
    """`Kind/name`, where `*` matches anything."""
    merge: dict[str, JsonValue] = Field(default_factory=dict)
    """Merged in, as by `kubectl patch`."""
    remove: list[PathText] = Field(default_factory=list)
    """Paths to take out first."""


class DeliveryRules(Model):
    patches: list[Patch] = Field(default_factory=list)
    """Changes to the objects that no setting covers. A stack's are applied after its tier's."""
    keep_empty: list[PathText] = Field(default_factory=list)
    """More paths in worldstack's own objects at which `{}` and `[]` are not pruned. Yours never are."""
    image_mirror: Mirror | None = None
    """Takes the place of the registry in each helper's default image, as in `mirror.example.com/hub`."""
    client_side: list[ObjectPattern] = Field(default_factory=list)
    """Objects to deliver by client-side apply, which overwrites other writers' changes instead of reporting them."""
