"""A stack config: one deployment."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, Discriminator, Field
from pydantic import Tag as Marker

from worldstack.field_paths import leaves
from worldstack.inputs.lifecycle import State
from worldstack.inputs.references import References
from worldstack.inputs.settings import Settings
from worldstack.inputs.tiers import Tier
from worldstack.options.routing import HostPattern
from worldstack.options.values import TEXT, Label, matching
from worldstack.validation import Model, UnknownKey, choose_from, near_miss, validate

STACK_KEY = "worldstack:stack"
SECRETS_KEY = "worldstack:secrets"

_IF_FOREIGN = "If it is another tool's, list it in foreign_keys."
Tag = Annotated[str, matching(r"(?a)\w[\w.-]{0,127}(@sha256:[0-9a-f]{64})?", "an image tag: letters, digits and . _ -")]


def _utc_by_default(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)


class Lifecycle(Model):
    """Where a stack comes from, and where it is in its life. For an environment, `worldstack env` sets these."""

    repository: str | None = None
    """The repository that the release comes from, for the record. The default is the checkout's `origin`."""
    commit: str | None = None
    """The commit that the release comes from, for the record. The default is the checkout's."""
    branch: str | None = None
    """The branch that `worldstack env list` shows."""
    expires: Annotated[datetime, AfterValidator(_utc_by_default)] | None = None
    """When the stack is no longer needed. `worldstack env list` flags a standing stack that has expired."""
    state: State = "standing"
    """A frozen stack runs no pod. An ephemeral stack needs no consent to lose a world."""
    asleep: bool = False
    """Run no pod at all, and keep the data."""


class StackConfig(Lifecycle, Settings):
    tier: str
    """The name of a table in tiers.toml."""
    world: Annotated[
        Annotated[str, TEXT] | Annotated[dict[str, Any], Marker("[table]")],
        Discriminator(lambda world: "[table]" if isinstance(world, dict) else "[text]"),
    ] = "world.toml"
    """The path of world.toml, starting at the folder of Pulumi.yaml. It may also be the file's content, as a table."""
    namespace: Label | None = None
    """The default is `<project>-<stack>`."""
    tag: Tag | None = None
    """Fills `{tag}` in the images. Put it in quotes."""
    host: HostPattern | None = None
    """Replaces the host of the tier's routing."""
    pins: References = Field(default_factory=References)
    """References that replace the tier's."""
    stopped: list[str] = Field(default_factory=list)
    """Instances and services that keep their objects and data, but run no pod."""
    retire: list[str] = Field(default_factory=list)
    """Your consent to lose the worlds or volumes with these names. It counts for one change."""
    owner: str | None = None
    """Who to ask about this stack. It is kept in the record."""
    purpose: str | None = None
    """What the stack is for. It is kept in the record."""

    @property
    def world_name(self) -> str:
        return self.world if isinstance(self.world, str) else "world"


TIER_KEYS = [key for key in Tier.model_fields if key not in StackConfig.model_fields]


def parse_stack_config(
    document: Any, tiers: Mapping[str, Tier], problems: list[str], near_misses: list[str]
) -> StackConfig | None:
    """The valid part of a stack config. Other tools may share its document, so keys unlike ours pass in silence."""
    if not isinstance(document, dict):
        problems.append(f"config.{STACK_KEY}: is missing, or is not a table. It needs at least `tier: NAME`.")
        return None
    if secrets := list(_pulumi_secret_errors(document)):
        problems += secrets
        return None
    foreign = _foreign_keys(document, tiers)

    def on_unknown(key: UnknownKey) -> None:
        name = str(key.location[0])
        if name in TIER_KEYS:
            advice = "Use pins here" if name == "references" else "Set it there, or add a tier that extends this one"
            problems.append(f"{name}: can only be set in tiers.toml. {advice}.")
        elif name == "given_tag":
            problems.append("given_tag: is not a setting. Set `tag`, or deploy with `worldstack up --tag`.")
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

    config = validate(StackConfig, document, problems, on_unknown)
    if config and config.tier not in tiers:
        problems.append(f'tier: tiers.toml has no "{config.tier}". {choose_from(config.tier, tiers)}')
        return None
    for key in foreign:
        if key in [*StackConfig.model_fields, *TIER_KEYS]:
            problems.append(f'foreign_keys: "{key}" is one of worldstack\'s own.')
    return config


def _foreign_keys(document: dict[str, Any], tiers: Mapping[str, Tier]) -> list[Any]:
    """Read before the document is validated, since validating it needs them."""
    keys: list[Any] = []
    if tier := tiers.get(str(document.get("tier"))):
        keys += tier.foreign_keys
    if isinstance(document.get("foreign_keys"), list):
        keys += document["foreign_keys"]
    return keys


def _pulumi_secret_errors(document: dict[str, Any]) -> Iterator[str]:
    for path, _ in leaves(document):
        if path[-1:] == ("secure",) and path[0] in StackConfig.model_fields:
            yield (
                f"{'.'.join(path[:-1])}: is a Pulumi secret, and would be deployed as plain text. Keep an address in "
                f"{SECRETS_KEY} and pin it by {{pulumi_secret: KEY}}; keep a variable in a Kubernetes Secret."
            )
