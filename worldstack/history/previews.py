"""What a preview found."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from worldstack.history.changes import Change

if TYPE_CHECKING:  # Every command imports this module, and not every command needs the models.
    from worldstack.history.requests import RequestsChange
    from worldstack.inputs.request import GivenTag, LeftOut

FailOn = Literal["restart", "data-loss", "change"]


@dataclass(frozen=True)
class Preview:
    stack: str
    changes: list[Change] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    """The losses that the stack config consents to. Any other loss is a refusal."""
    refusals: list[str] = field(default_factory=list)
    """Why `up` would stop, conflicts included. The changes may then be incomplete."""
    unchecked: list[str] = field(default_factory=list)
    may_hide_a_loss: bool = False
    """Whether the tier is protected, and something that guards a world is among `unchecked`."""
    warnings: list[str] = field(default_factory=list)
    is_first: bool = False
    """Whether the stack has no instance yet."""
    gone: list[str] = field(default_factory=list)
    """Objects that the stack has made, and that the cluster no longer has. `up` makes them again."""
    rehearsals: list[str] = field(default_factory=list)
    """What the rehearsals that passed have to say, if they were asked for. One that fails is among the refusals."""
    given_tag: "GivenTag | None" = None
    """The tag that was previewed, with its digests. `up` deploys exactly those."""
    requests: "RequestsChange | None" = None
    """The CPU, memory and storage that the stack asks for, if the change alters them."""
    left_out: "LeftOut | None" = field(default=None, repr=False, compare=False)
    """What `up` need not have Pulumi look at."""

    @property
    def loses_data(self) -> bool:
        effects = {(each.what, each.effect) for each in self.changes}
        return bool(self.losses or effects & {("shard", "remove"), ("volume", "delete"), ("volume", "replace")})

    @property
    def moves_urls(self) -> bool:
        """Whether a route of an instance that stays would go, or lead elsewhere."""
        return any(each.urls for each in self.changes)

    @property
    def restarts_anything(self) -> bool:
        workloads = [each for each in self.changes if each.what in ("shard", "service", "helper")]
        return any(each.effect in ("restart", "stop", "remove") for each in workloads)

    def trips(self, gate: FailOn) -> bool:
        """Whether `--fail-on` would fail. Each level is also tripped by what is worse."""
        if gate == "data-loss":
            return self.loses_data or self.may_hide_a_loss
        if gate == "restart":
            return self.trips("data-loss") or self.moves_urls or self.restarts_anything
        if gate == "change":
            return bool(self.changes or self.losses or self.may_hide_a_loss)
        raise ValueError(f'"{gate}" is not one of data-loss, restart and change.')
