"""Reading the records in a stack's outputs. Whichever release wrote them, they have today's shape from here on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from worldstack.errors import WorldstackError
from worldstack.history.record import VERSION, Record
from worldstack.history.releases import Release, release_of
from worldstack.inputs.lifecycle import State


@dataclass(frozen=True)
class History:
    record: Record | None = None
    """The last run that succeeded."""
    attempt: Record | None = None
    """The last run, whether it succeeded or not."""
    releases: list[Release] = field(default_factory=list)
    """Oldest first."""

    @property
    def latest(self) -> Record | None:
        """The last success, or the last attempt if there has been no success."""
        return self.record or self.attempt

    @property
    def failed_attempt(self) -> Record | None:
        return self.attempt if self.attempt != self.record else None

    @property
    def state(self) -> State | None:
        """A thaw that failed ends the freeze too, or nothing could mend or remove the environment."""
        if self.record and self.record.state != "frozen":
            return self.record.state
        return self.attempt.state if self.attempt else None


def load_history(outputs: Mapping[str, Any], stack: str) -> History:
    outputs = _with_integers(dict(outputs))
    record = _load_record(outputs.get("record"), stack)
    attempt = _load_record(outputs.get("attempt"), stack) or record  # A success leaves no `attempt`.
    if not attempt:
        return History()
    if attempt.releases:
        return History(record, attempt, attempt.releases)
    before_last = outputs["record"].get("previous") if record else None
    return History(record, attempt, _releases_of_0_1_0(before_last, record, attempt))


def _load_record(output: Any, stack: str) -> Record | None:
    if output is None:
        return None
    if output == {}:  # This is what Pulumi gives for a secret that it cannot decrypt.
        raise WorldstackError(f"The record of stack {stack} cannot be decrypted. It needs another passphrase or key.")
    unknown = f"Stack {stack} was last deployed by a newer worldstack, or by another program. Upgrade."
    try:
        record = Record.model_validate(output)
    except ValidationError:
        raise WorldstackError(unknown) from None
    if record.version > VERSION:
        raise WorldstackError(unknown)
    return record


def _releases_of_0_1_0(before_last: Any, record: Record | None, attempt: Record) -> list[Release]:
    """Release 0.1.0 kept no list. It kept the last success, the success before that, and the last attempt."""
    world = attempt.deployed_world
    releases = []
    if before_last:
        earlier = Release.model_validate(before_last)
        releases.append(release_of(world, earlier.config, earlier.images))
    if record:
        releases.append(release_of(world, record.config, record.images))
    if attempt != record:
        failed = release_of(world, attempt.config, attempt.images)
        releases.append(failed.model_copy(update={"outcome": "failed"}))
    return [release.model_copy(update={"number": number}) for number, release in enumerate(releases, start=1)]


def _with_integers(value: Any) -> Any:
    """Pulumi hands every number back as a float."""
    if isinstance(value, dict):
        return {key: _with_integers(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_with_integers(child) for child in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value
