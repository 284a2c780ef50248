"""The provisioned Postgres, reached through its own pod, where connections need no password."""

import posixpath
from typing import IO

from worldstack.cluster.client import Cluster
from worldstack.cluster.execute import execute
from worldstack.errors import WorldstackError
from worldstack.k8s.objects import Manifest
from worldstack.k8s.postgres import USER


def server_pod(cluster: Cluster, namespace: str, name: str) -> Manifest:
    pod = cluster.get({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"{name}-0", "namespace": namespace}})
    if not pod:
        raise WorldstackError(f"Postgres is not running: namespace {namespace} has no pod {name}-0.")
    return pod


def dump(cluster: Cluster, pod: Manifest, database: str, into: IO[bytes]) -> None:
    execute(cluster, pod, ["pg_dump", f"--username={USER}", "--format=custom", f"--dbname={database}"], stdout=into)


def restore(cluster: Cluster, pod: Manifest, database: str, source: IO[bytes], keep_at: str) -> None:
    """All or nothing, after leaving a dump of what it replaces at `keep_at` in the pod."""
    login = [f"--username={USER}", f"--dbname={database}"]
    execute(cluster, pod, ["pg_dump", *login, "--format=custom", f"--file={keep_at}"])
    command = ["pg_restore", *login, "--clean", "--if-exists", "--single-transaction"]
    execute(cluster, pod, command, source, folder=posixpath.dirname(keep_at))
