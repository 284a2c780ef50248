"""Something that needs a person."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Trouble:
    subject: str
    what: str
    """Follows the subject in a sentence."""
    remedy: str
    """The command to run."""
