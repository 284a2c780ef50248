"""A stack's own Postgres, reached through its pod, where connections need no password."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import IO

from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.execute import execute
from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import Manifest
from worldstack.options.postgres import USER


@dataclass(frozen=True)
class Database:
    cluster: Cluster
    namespace: str
    selector: str
    name: str
    image: str
    folder: str
    """Where its pod has room for a dump."""

    def dump(self, into: IO[bytes]) -> None:
        execute(self.cluster, self._pod(), ["pg_dump", *self._login, "--format=custom"], None, into, self.folder)

    def restore(self, source: IO[bytes]) -> str:
        """All or nothing. Returns where the dump of what it replaced is."""
        pod, kept = self._pod(), f"{self.folder}/replaced-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.dump"
        execute(self.cluster, pod, ["pg_dump", *self._login, "--format=custom", f"--file={kept}"], folder=self.folder)
        command = ["pg_restore", *self._login, "--clean", "--if-exists", "--single-transaction"]
        execute(self.cluster, pod, command, source, folder=self.folder)
        return f"pod {pod['metadata']['name']}, at {kept}"

    @property
    def _login(self) -> list[str]:
        return [f"--username={USER}", f"--dbname={self.name}"]

    def _pod(self) -> Manifest:
        for pod in self.cluster.find("v1", "Pod", self.namespace, self.selector):
            if "deletionTimestamp" not in pod["metadata"]:
                return pod
        raise WorldstackError(f"Postgres is not running: namespace {self.namespace} has no pod with {self.selector}.")
