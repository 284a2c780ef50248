"""What a command asks of one run. People write the stack config; only worldstack writes a request."""

from typing import Any

from pydantic import Field, JsonValue

from worldstack.errors import refuse
from worldstack.inputs.stack import Lifecycle, Tag
from worldstack.options.values import Image
from worldstack.validation import Model, validate


class GivenTag(Model):
    """A tag from `up --tag`. The stack stays on it until the `tag` in its config changes."""

    tag: Tag
    instead_of: Tag | None = None
    """The `tag` that the stack config had at that time."""
    digests: dict[str, Image] = Field(default_factory=dict)
    """For each image with this tag, the digest that the registry had."""


class Environment(Lifecycle):
    """What `worldstack env` keeps track of for one environment."""

    inherited: list[str] = Field(default_factory=list)
    """The shards and services that run the base stack's image. `env promote` leaves those out."""
    own_settings: dict[str, JsonValue] = Field(default_factory=dict)
    """What `env up --set` has given it, by path."""


class LeftOut(Model):
    """What a run need not register, since it is as the last run left it. See automation/shortcut.py."""

    keys: list[str]
    urns: list[str]
    revisions: dict[str, str]
    plan_digest: str
    deployed_digest: str
    """It holds only for those revisions and that plan, after the run that exported this digest."""


class Request(Model):
    tag: Tag | None = None
    """Takes the place of the stack's tag in a command that deploys nothing, such as `render`."""
    given_tag: GivenTag | None = None
    forget_given_tag: bool = False
    """Go back to the stack config's own images, even if an earlier run was given a tag."""
    environment: Environment | None = None
    returns_to: int | None = None
    """For a rollback, the number of the release that it goes back to."""
    recreated_claims: list[str] = Field(default_factory=list)
    """The claims that had gone, and that the command has made again just before this run."""
    may_lose_volumes: bool = False
    """A volume that has gone needs no consent to start empty."""
    without_instances: bool = False
    """Deploy all but the instances, and write no record. It applies only to a stack that has no record yet."""
    left_out: LeftOut | None = None

    def as_config_keys(self) -> dict[str, Any]:
        """A record stores these keys among those of the stack config, and transforms see them there."""
        keys: dict[str, Any] = {}
        if self.tag:
            keys["tag"] = self.tag
        if self.given_tag:
            keys["given_tag"] = self.given_tag.model_dump(mode="json", exclude_unset=True)
        if self.environment:
            keys |= self.environment.model_dump(mode="json", exclude_defaults=True)
        return keys


NO_REQUEST = Request()
"""What plain `pulumi up` asks: the stack as its config has it."""


def request_for_tag(tag: str | None) -> Request:
    """Raises WorldstackError for text that cannot be an image's tag."""
    problems: list[str] = []
    request = validate(Request, {"tag": tag}, problems)
    refuse("--tag", problems)
    assert request
    return request


def given_tag_in(stored: dict[str, Any]) -> GivenTag | None:
    """From the config that a record or a release has stored."""
    if not stored.get("given_tag"):
        return None
    return GivenTag.model_validate(stored["given_tag"])


def split_environment(stored: dict[str, Any]) -> tuple[dict[str, Any], Environment]:
    """Take the config in an environment's record apart again, into its stack config and the rest."""
    config = {key: value for key, value in stored.items() if key not in Environment.model_fields}
    rest = {key: value for key, value in stored.items() if key in Environment.model_fields}
    return config, Environment.model_validate(rest)
