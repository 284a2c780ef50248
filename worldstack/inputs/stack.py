"""A stack config: one deployment."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, Discriminator, Field, JsonValue
from pydantic import Tag as Marker

from worldstack.field_paths import leaves
from worldstack.inputs.lifecycle import State
from worldstack.inputs.references import References
from worldstack.inputs.settings import Settings
from worldstack.inputs.tiers import Tier
from worldstack.options.routing import HostPattern
from worldstack.options.values import TEXT, Image, Label, matching
from worldstack.validation import Model, UnknownKey, choose_from, near_miss, validate

STACK_KEY = "worldstack:stack"
SECRETS_KEY = "worldstack:secrets"

_IF_FOREIGN = "If it is another tool's, list it in foreign_keys."
Tag = Annotated[str, matching(r"(?a)\w[\w.-]{0,127}(@sha256:[0-9a-f]{64})?", "an image tag: letters, digits and . _ -")]


class GivenTag(Model):
    tag: Tag
    instead_of: Tag | None = None
    """The stack's own `tag` at that time. Once that changes, it counts again."""
    digests: dict[str, Image] = Field(default_factory=dict)
    """What the registry had under each image's name."""


class StackConfig(Settings):
    tier: str
    """A table of tiers.toml."""
    world: Annotated[
        Annotated[str, TEXT] | Annotated[dict[str, Any], Marker("[table]")],
        Discriminator(lambda world: "[table]" if isinstance(world, dict) else "[text]"),
    ] = "world.toml"
    """The path of world.toml from the folder of Pulumi.yaml, or its content."""
    namespace: Label | None = None
    """The default is `<project>-<stack>`."""
    tag: Tag | None = None
    """Fills `{tag}` in the images. Put it in quotes."""
    given_tag: GivenTag | None = None
    """Set by `--tag`, and remembered in the stack's record."""
    host: HostPattern | None = None
    """Replaces the host of the tier's routing."""
    pins: References = Field(default_factory=References)
    """References that replace the tier's."""
    stopped: list[str] = Field(default_factory=list)
    """Instances and services that keep their objects and data, but run no pod."""
    retire: list[str] = Field(default_factory=list)
    """Consent, once, to lose the worlds or volumes of these names."""
    owner: str | None = None
    """Who to ask about this stack. Kept in its record."""
    purpose: str | None = None
    """What it is for. Kept in its record."""
    repository: str | None = None
    """Kept in its record. The default is the checkout's `origin`."""
    commit: str | None = None
    """Kept in its record. The default is the checkout's."""
    expires: (
        Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))] | None
    ) = None
    """When the stack is no longer needed. Kept in its record."""
    state: State = "standing"
    """Set by `worldstack env`. A frozen stack runs no pod, and an ephemeral one needs no consent to lose a world."""
    branch: str | None = None
    """Set by `worldstack env`."""
    inherited: list[str] = Field(default_factory=list)
    """The shards and services of an environment that run the base stack's image, which `env promote` leaves out."""
    own_settings: dict[str, JsonValue] = Field(default_factory=dict)
    """What `env up --set` has given an environment, by path, for its later runs."""
    asleep: bool = False
    """Run no pod at all, and keep the data."""

    @property
    def tag_in_force(self) -> GivenTag | None:
        return self.given_tag if self.given_tag and self.given_tag.instead_of == self.tag else None

    @property
    def image_tag(self) -> str | None:
        return self.tag_in_force.tag if self.tag_in_force else self.tag

    @property
    def is_dormant(self) -> bool:
        return self.asleep or self.state == "frozen"

    @property
    def world_name(self) -> str:
        return self.world if isinstance(self.world, str) else "world"


TIER_KEYS = [key for key in Tier.model_fields if key not in StackConfig.model_fields]


def parse_stack_config(
    document: Any, tiers: Mapping[str, Tier], problems: list[str], near_misses: list[str]
) -> StackConfig | None:
    """What is valid of a stack config. Other tools may share its document, so keys unlike ours pass in silence."""
    if not isinstance(document, dict):
        problems.append(f"config.{STACK_KEY}: is missing, or is not a table. It needs at least `tier: NAME`.")
        return None

    tier, declared = tiers.get(str(document.get("tier"))), document.get("foreign_keys")
    foreign = [*(tier.foreign_keys if tier else []), *(declared if isinstance(declared, list) else [])]

    def on_unknown(key: UnknownKey) -> None:
        name = str(key.location[0])
        if name in TIER_KEYS:
            advice = "Use pins here" if name == "references" else "Set it there, or add a tier that extends this one"
            problems.append(f"{name}: can only be set in tiers.toml. {advice}.")
        elif len(key.location) > 1:  # Inside our own tables, no key is foreign.
            near_misses.append(str(key))
        elif name in foreign:
            return
        elif key.suggestion:
            near_misses.append(f"{key} {_IF_FOREIGN}")
        elif tier_key := near_miss(name, TIER_KEYS):
            near_misses.append(
                f'{name}: is not a setting, and "{tier_key}" can only be set in tiers.toml. {_IF_FOREIGN}'
            )

    if secrets := list(_secure_values(document)):
        problems += secrets
        return None
    config = validate(StackConfig, document, problems, on_unknown)
    if config and config.tier not in tiers:
        problems.append(f'tier: tiers.toml has no "{config.tier}". {choose_from(config.tier, tiers)}')
        return None
    problems += (
        f'foreign_keys: "{key}" is one of worldstack\'s own.'
        for key in foreign
        if key in [*StackConfig.model_fields, *TIER_KEYS]
    )
    return config


def _secure_values(document: dict[str, Any]) -> Iterator[str]:
    for path, _ in leaves(document):
        if path[-1:] == ("secure",) and path[0] in StackConfig.model_fields:
            yield (
                f"{'.'.join(path[:-1])}: is a Pulumi secret, and would be deployed as plain text. Keep an address in "
                f"{SECRETS_KEY} and pin it by {{pulumi_secret: KEY}}; keep a variable in a Kubernetes Secret."
            )
