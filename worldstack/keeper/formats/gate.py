"""What the gate's manifests, its control container and the commands that steer it agree on."""

from typing import NamedTuple

SLOTS = 1024
"""A game has at most this many instances."""
BLOCKS_PATH = "/blocks"
"""Here the control container lists, as JSON, the file of each block that is in force."""
EVERY_WORLD = "_all"


class Block(NamedTuple):
    command: str
    instance: str = EVERY_WORLD

    @property
    def file(self) -> str:
        return f"{self.command}.{self.instance}"

    @classmethod
    def from_file(cls, name: str) -> "Block":
        command, _, instance = name.partition(".")
        return cls(command, instance or EVERY_WORLD)
