"""What the containers of a rehearsal's pod agree on, and what a rehearsal tells the command that started it."""

import hashlib
import json
from dataclasses import asdict, dataclass, field

from worldstack.keeper.formats.fields import FromFields
from worldstack.keeper.formats.paths import ENGINE_PORT, SCRATCH

# The containers that runner.sh runs in.
ENGINE = "engine"
CHECK = "check"
DATABASE = "database"
MIGRATION = "migration"

NATS_SERVER = f"{SCRATCH}/nats-server"
NATS_PORT = 4222
COPY_URL = f"http://127.0.0.1:{ENGINE_PORT}"
SETTINGS_VARIABLE = "WORLDSTACK_REHEARSAL_SETTINGS"


@dataclass(frozen=True)
class RehearsalSettings:
    shard: str
    variables_digest: str
    """Of the engine's command and variables."""
    engine_digest: str
    """The same, without the variables that are only the rehearsal's. The shard's keeper knows this one."""
    boot_timeout: int
    runners: list[str]
    """The pod's containers that wait for orders."""
    accept: list[str]
    short_lived: list[str]
    check_timeout: int
    has_database: bool
    """Whether the real shard has one."""
    is_on_s3: bool = False
    """Whether the real shard is told to save there."""
    is_trial: bool = False
    """The release is not about to be deployed, so its description is not kept."""
    earlier_image: str = ""
    """The image that saved the worlds whose journals name none, because no keeper ran beside it."""

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "RehearsalSettings":
        return cls(**json.loads(text))


@dataclass(frozen=True)
class RehearsedBuild(FromFields):
    """What a rehearsal leaves for the keepers. A build is an image with its command and variables."""

    tick_seconds: float = 0.0
    """As its code sets it, or 0 if its engine does not say."""
    can_go_back: bool = True
    """The releases that it replaces would read its worlds rightly, or else would refuse them."""


def build_name(image: str, engine_digest: str) -> str:
    return hashlib.sha256(f"{image} {engine_digest}".encode()).hexdigest()[:10]


@dataclass(frozen=True)
class RehearsalResult:
    """It is the last line of the rehearsal's log."""

    problems: list[str] = field(default_factory=list)
    """The release may go ahead only if there are none."""
    notes: list[str] = field(default_factory=list)
    undescribed: list[str] = field(default_factory=list)
    """The images that saved worlds and have no description. An empty one is an image that is not known."""

    def to_json(self) -> str:
        return json.dumps({"rehearsal": asdict(self)})

    @classmethod
    def from_line(cls, line: str) -> "RehearsalResult | None":
        """Returns None for any other line of the log."""
        try:
            return cls(**json.loads(line)["rehearsal"])
        except (ValueError, TypeError, KeyError):
            return None
