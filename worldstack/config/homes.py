"""Where a stack's data lives. If any of it changes between two runs, something starts empty or fails to start."""

import re
from urllib.parse import urlsplit

from pydantic import BaseModel

from worldstack.config.plan import Plan
from worldstack.k8s.paths import value_at


class Home(BaseModel):
    storage: str
    """The kind, with the bucket and endpoint for S3."""
    max_bytes: int | None = None
    nats: list[str]
    """Its servers. Empty if its address could not be read."""
    nats_replicas: int | None = None
    volumes: dict[str, str]
    """Each claim's storage class, or "" for the default."""
    postgres: dict[str, int]
    """The major version of each server that has a volume."""


def home_of(plan: Plan, nats_url: str | None) -> Home:
    snapshots, nats = plan.game.snapshots, plan.helpers.nats
    s3 = [snapshots.bucket, snapshots.endpoint] if snapshots.storage == "s3" else []
    claims = {each["metadata"]["name"]: each for each in plan.objects if each["kind"] == "PersistentVolumeClaim"}
    images = {
        name: value_at(each, ("spec", "template", "spec", "containers"))[0]["image"]
        for each in plan.objects
        if each["kind"] in ("Deployment", "StatefulSet")
        and {name := each["metadata"]["name"], f"data-{name}-0"} & claims.keys()
    }
    return Home(
        storage=" ".join(filter(None, [snapshots.storage, *s3])),
        max_bytes=snapshots.max_bytes,
        nats=sorted(nats_servers(nats_url, plan.namespace)) if nats_url else [],
        nats_replicas=nats.replicas if nats else None,
        volumes={name: claim["spec"].get("storageClassName", "") for name, claim in claims.items()},
        postgres={
            name: int(tag[1]) for name, image in images.items() if (tag := re.search(r"postg[^/:]*:(\d+)[^/]*$", image))
        },
    )


def nats_servers(url: str, namespace: str) -> set[str]:
    """Each `host:port`, spelt the same way from every namespace."""
    servers = set()
    for server in url.strip().split(","):
        host, _, port = server.strip().rpartition("://")[2].rpartition("@")[2].rstrip("/").lower().partition(":")
        host = re.sub(r"\.svc(\.cluster\.local)?\.?$", "", host) if "." in host else f"{host}.{namespace}"
        servers.add(f"{host}:{port or 4222}")
    return servers


def nats_user(url: str) -> str | None:
    return urlsplit(url.strip().split(",")[0]).username
