"""A stack's own Postgres, reached through its pod, where connections need no password."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import IO

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.execute import execute
from worldstack.errors import WorldstackError
from worldstack.field_paths import value_at
from worldstack.k8s.objects.common import Manifest
from worldstack.options.postgres import USER

# pg_restore would leave the tables that were made after the dump, and a migration would then meet them.
_EMPTY_THE_DATABASE = r"""
begin;
select format('drop extension if exists %I cascade', extname) from pg_extension where extname <> 'plpgsql' \gexec
select format('drop schema if exists %I cascade', nspname) from pg_namespace
  where nspname !~ '^(pg_|information_schema$)' \gexec
create schema public;
grant usage on schema public to public;
"""
# Nothing is committed unless pg_restore has read the whole dump. If it has not, the last statement fails the command.
_RESTORE = """{
  printf '%s\\n' "$0"
  if pg_restore --clean --if-exists --file=-; then echo 'commit;'; else echo '; the dump is not whole;'; fi
} | psql "$@" --quiet --output=/dev/null --set=ON_ERROR_STOP=1 --set=VERBOSITY=terse"""


@dataclass(frozen=True)
class Database:
    cluster: Cluster
    namespace: str
    pod_labels: Mapping[str, str]
    name: str
    image: str

    def dump(self, into: IO[bytes]) -> None:
        command = ["pg_dump", *self._login, "--format=custom"]
        pod = self._pod()
        execute(self.cluster, pod, command, stdout=into, folder=self._writable_folder(pod))

    def keep_copy(self) -> str:
        """Dump the present database to its own volume. Returns where that dump is."""
        pod = self._pod()
        folder = self._writable_folder(pod)
        kept = f"{folder}/replaced-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.dump"
        command = ["pg_dump", *self._login, "--format=custom", f"--file={kept}"]
        execute(self.cluster, pod, command, folder=folder)
        return f"pod {pod['metadata']['name']}, at {kept}"

    def restore(self, dump: IO[bytes]) -> None:
        """Replace all of it, in one transaction. Only after a CommandFailedError is it certain to be as it was."""
        pod = self._pod()
        command = ["sh", "-c", _RESTORE, _EMPTY_THE_DATABASE, *self._login]
        execute(self.cluster, pod, command, stdin=dump, folder=self._writable_folder(pod))

    def _writable_folder(self, pod: Manifest) -> str:
        """Release 0.2.0 may have deployed it with no volume."""
        mount = value_at(pod["spec"]["containers"][0], ("volumeMounts", "data", "mountPath"))
        return str(mount or "/tmp")

    @property
    def _login(self) -> list[str]:
        return [f"--username={USER}", f"--dbname={self.name}"]

    def _pod(self) -> Manifest:
        found = pods.not_terminating(pods.find(self.cluster, self.namespace, self.pod_labels))
        if not found:
            raise WorldstackError(
                f"Postgres is not running: namespace {self.namespace} has no pod with {pods.selector(self.pod_labels)}."
            )
        return found[0]


def time_of_dump(dump: IO[bytes]) -> datetime | None:
    """When pg_dump began, by the header of its custom format. That is local time, and containers have UTC."""
    dump.seek(0)
    header = dump.read(64)
    dump.seek(0)
    if not header.startswith(b"PGDMP") or len(header) < 64:
        return None
    version, integer_size = (header[5], header[6]), header[8]
    width = 1 + integer_size  # Each integer has a byte for its sign.
    start = 11 + (1 if version >= (1, 15) else width)  # After the kind of compression.
    second, minute, hour, day, month, year = (
        int.from_bytes(header[start + number * width + 1 :][:integer_size], "little") for number in range(6)
    )
    try:
        return datetime(1900 + year, month + 1, day, hour, minute, second, tzinfo=UTC)
    except ValueError:
        return None
