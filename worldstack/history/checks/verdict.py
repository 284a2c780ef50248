"""What the checks of a run conclude."""

from dataclasses import dataclass, field

from worldstack.history.record import Record


@dataclass
class Verdict:
    record: Record
    """The record that the run will leave."""
    problems: list[str] = field(default_factory=list)
    """The run goes ahead only if there are none."""
    losses: list[str] = field(default_factory=list)
    """Those that the stack config consents to."""
    warnings: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """Each completes the sentence "Could not check ..."."""
    migration: str | None = None
    """In a preview, the name of the Job that would run."""
