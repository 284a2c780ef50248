"""A stack's releases, oldest first, and which of them a rollback goes to."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, PlainSerializer

from worldstack.errors import WorldstackError
from worldstack.field_paths import leaves, without
from worldstack.inputs.sources import Sources
from worldstack.inputs.stack import StackConfig
from worldstack.names import digest
from worldstack.validation import given
from worldstack.world import World

KEPT = 50
NOT_ROLLED_BACK = (
    *("owner", "purpose", "expires", "data_scopes", "foreign_keys"),
    *("retire", "provisioned", "backups"),  # A consent is spent, a volume cannot shrink, and an old password has ended.
)
_CHOOSES_IMAGES = (
    "tag",
    "given_tag",
    "repository",
    "commit",
    "shards.*.image",
    "instances.*.image",
    "services.*.image",
    "migrations.image",
)


def _parsed(config: Any) -> Any:
    return json.loads(config) if isinstance(config, str) else config


class Release(BaseModel):
    images: dict[str, str]
    """By instance or service ID. An instance that is left out has that of its pool's first."""
    config: Annotated[dict[str, Any], BeforeValidator(_parsed), PlainSerializer(lambda config: json.dumps(config))]
    """Stored as text, since Pulumi would drop a patch's nulls."""
    number: int = 0
    time: datetime | None = None
    who: str | None = None
    repository: str | None = None
    commit: str | None = None
    outcome: Literal["deployed", "failed"] = "deployed"
    """One that is under way, or was killed, is `failed` too."""
    returns_to: int | None = None
    """For a rollback."""
    is_fled: bool = False
    """A rollback has left it, or one that is the same."""
    migration_image: str | None = None
    content: str = ""
    """A digest of what a rollback takes back."""
    files: str = ""
    """A digest of what it does not: the tier, world.toml and files of objects."""
    whole: str = ""
    """A digest of both, and of the rest of the config."""

    def images_for(self, world: World) -> dict[str, str]:
        found = {each.id: self.images.get(each.id) or self.images.get(each.shard.id) for each in world.instances}
        found |= {each.id: self.images.get(each.id) for each in world.services}
        return {name: image for name, image in found.items() if image}

    @property
    def tag(self) -> str | None:
        given_tag, own = self.config.get("given_tag"), self.config.get("tag")
        return str(given_tag["tag"]) if given_tag and given_tag.get("instead_of") == own else own


def release_of(
    world: World, config: Mapping[str, Any], images: Mapping[str, str], migration_image: str | None = None
) -> Release:
    """`config` is a record's: without shorthands, or other tools' keys."""
    pools = {each.id: each.shard.id for each in world.instances if each.id != each.shard.id}
    distinct = {name: image for name, image in images.items() if image != images.get(pools.get(name, ""))}
    settings = [
        each for each in leaves(without(config, [*_CHOOSES_IMAGES, *NOT_ROLLED_BACK])) if each[1] not in ({}, None)
    ]
    content = _digest([sorted(settings, key=str), distinct, migration_image])
    return Release(images=distinct, config=dict(config), migration_image=migration_image, content=content)


def as_written(release: Release, sources: Sources) -> Release:
    """With the config in the words of its file, which is what a rollback writes back."""
    files = _digest(
        [given(sources.tier), given(sources.world), sources.extra_objects, [each.text for each in sources.transforms]]
    )
    written = {key: value for key, value in sources.document.items() if key in StackConfig.model_fields}
    whole = _digest([release.content, files, release.config])
    return release.model_copy(update={"config": written, "files": files, "whole": whole})


def with_release(history: Sequence[Release], release: Release) -> list[Release]:
    """A run that changes nothing is no release."""
    last = history[-1] if history else None
    if last and (last.whole, last.outcome) == (release.whole, "deployed") and not release.returns_to:
        return list(history)
    target = next((each for each in history if each.number == release.returns_to), None)
    if target and not target.is_fled:  # To go to one that was fled is to go forward.
        left = {each.content for each in [*history[-1:], *_good(history)[-1:]]} - {target.content}
        history = [each.model_copy(update={"is_fled": each.is_fled or each.content in left}) for each in history]
    added = [*history, release.model_copy(update={"number": last.number + 1 if last else 1, "outcome": "failed"})]
    return [each for each in added if each in added[-KEPT:] or each in _good(added)[-2:]]


def succeeded(history: Sequence[Release]) -> list[Release]:
    return [*history[:-1], *(each.model_copy(update={"outcome": "deployed"}) for each in history[-1:])]


def rollback_target(history: Sequence[Release], to: int | None = None) -> Release:
    by_number, last = {each.number: each for each in history}, history[-1]
    if to is not None:
        if to not in by_number:
            raise WorldstackError(f"There is no release {to}. `worldstack history` shows those that are kept.")
        return by_number[to]
    if last.outcome == "failed" and last.returns_to in by_number:
        return by_number[last.returns_to]
    for each in reversed(_good(history)):
        is_the_same = each.content == last.content and (each.files in ("", last.files) or last.returns_to)
        if not each.is_fled and (last.outcome == "failed" or not is_the_same):
            return each
    if any(each.is_fled for each in history):
        raise WorldstackError("Each earlier release has been rolled back from. To go to one all the same, give --to.")
    raise WorldstackError("The stack has only ever run the release that it runs now.")


def with_remembered_tag(document: Any, last: Mapping[str, Any] | None) -> Any:
    """`last` is the config that was last deployed. Its `--tag` holds until the stack's own tag changes."""
    if not isinstance(document, dict):
        return document
    given_tag = document.get("given_tag", (last or {}).get("given_tag"))
    rest = {key: value for key, value in document.items() if key != "given_tag"}
    is_outdated = "given_tag" not in document and given_tag and given_tag.get("instead_of") != document.get("tag")
    return rest | {"given_tag": given_tag} if given_tag and not is_outdated else rest


def _good(history: Sequence[Release]) -> list[Release]:
    return [each for each in history if each.outcome == "deployed"]


def _digest(value: object) -> str:
    return digest(json.dumps(value, sort_keys=True, default=str))
