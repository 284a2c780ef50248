"""What the gate's manifests, its control container and the commands that steer it agree on."""

import json
from collections.abc import Iterable
from typing import NamedTuple

SLOTS = 1024
"""A game has at most this many instances."""
FINAL_SAVE_SECONDS = 30
"""A gate that is stopping waits this long for an engine's final save, to learn which commands it has missed."""
BLOCKS_PATH = "/blocks"
"""Here the control container lists, as JSON, the file of each block that is in force."""
SLEEPERS_PATH = "/sleepers"
"""And here each instance that it would wake."""
EVERY_WORLD = "_all"
POOLS_FILE = "pools.json"
SCALER = "worldstack-sleep"
"""The field manager that puts an instance to sleep, and wakes it."""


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


class Pool(NamedTuple):
    """What the gate is told of a shard."""

    instances: list[str]
    """Those that are not stopped."""
    sleepers: dict[str, str]
    """The Deployment of each that may sleep."""
    sleep_after: int
    keep_awake: int
    sleep_through: list[str]


def pools_to_json(pools: Iterable[Pool]) -> str:
    return json.dumps([each._asdict() for each in pools], separators=(",", ":"))


def pools_from_json(text: str) -> list[Pool]:
    """A gate that is being replaced may be given the file of a later release."""
    return [Pool(*(fields[name] for name in Pool._fields)) for fields in json.loads(text)]
