"""Where a game's keepers and gates talk: over its NATS, under its own prefix, so that its login admits them alone."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from worldstack.keeper.formats.paths import CLUSTER

HEARTBEAT_SECONDS = 4
SILENCE_SECONDS = 10
"""After which a keeper or a gate is taken not to hear the other."""
RECONNECT_SECONDS = 25
"""After NATS has restarted, an engine may take 20 to answer again."""
UNHEARD_GATE_SECONDS = 15
"""A new gate that cannot reach NATS takes no request for this long, so that keepers first find it in DNS."""


class Subjects:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._project = variables["CARDINAL_PROJECT"]
        self._namespace = variables["POD_NAMESPACE"]
        self.prefix = f"{variables['CARDINAL_REGION']}.world.{variables['CARDINAL_ORG']}.{self._project}"
        """It has the region in it, so the two pods of a rollout may differ in it."""
        self._stack_prefix = f"{self.prefix}._worldstack.{self._namespace}"
        self.worlds = f"{self._stack_prefix}.worlds"
        """Keepers say where their world is, and each gate answers with its requests in flight."""
        self.routes = f"{self._stack_prefix}.routes"
        """A keeper that finds no lease asks the gates where its world was last announced."""
        self.gates = f"{self._stack_prefix}.gates"
        """Gates say that they have come or are going."""
        self.times = f"{self._stack_prefix}.times"
        """A keeper that is stopping its engine tells the time, many times, so that gates can date commands."""
        self.relays = f"{self._stack_prefix}.relays"
        """Gates agree on which of them listens for the commands between shards."""
        self.sequence = f"{self._stack_prefix}.sequence"
        """Gates say how far they have numbered the commands between shards."""
        self.passed_commands = f"{self._stack_prefix}.passed"
        """Starts the subject on which a gate that no longer listens gives a kept command to the one that does."""

    def keeper(self, pod: str, prefix: str) -> str:
        return f"{prefix}._worldstack.pod.{pod}"

    def backup_writer(self, part: str) -> str:
        return f"{self._stack_prefix}.backups.{part}"

    def engine_pings(self, instance: str, prefix: str) -> list[str]:
        """Every generation of the engine answers one of these, whoever deployed it."""
        return [f"{each}.{instance}.ping" for each in dict.fromkeys((prefix, self.prefix, self._project))]

    def engine_addresses(self, instance: str) -> list[str]:
        """What the subjects of an engine start with: up to v0.17, and since."""
        return [f"{self.prefix}.{instance}", f"{self._project}.{instance}"]

    def deployment(self) -> str:
        return f"namespace {self._namespace} of cluster {cluster_name()}"


def in_any_region(subject: str) -> tuple[str, str]:
    """While the region changes, gates and keepers of both must hear each other. A login may allow only the first."""
    return subject, f"*.{subject.partition('.')[2]}"


def cluster_name() -> str:
    """A pod knows its cluster only by the certificate authority, which is read anew since it can be rotated."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in Path(CLUSTER).glob("ca.crt"))).hexdigest()[:8]
