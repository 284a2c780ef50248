"""What all of our objects have in common."""

import base64
import json
from collections.abc import Iterable, Mapping
from typing import Any

from worldstack.placeholders import has_placeholder, placeholder

Manifest = dict[str, Any]

PROJECT_LABEL = "worldstack.dev/project"
SHARD_LABEL = "worldstack.dev/shard"
INSTANCE_LABEL = "worldstack.dev/instance"
SERVICE_LABEL = "worldstack.dev/service"
HELPER_LABEL = "worldstack.dev/helper"
DATABASE_LABEL = "worldstack.dev/database"
"""On the objects of a `config_db` service that a migration or a rehearsal needs, but not on its pod."""
SLEEP_LABEL = "worldstack.dev/sleeps"
"""On the Deployment of an instance that may sleep, which leaves its replicas to the gate."""
STARTS_ASLEEP = "from-the-start"
"""A value of that label. Pulumi creates such a Deployment with no pod."""
OWNER_LABEL = "worldstack.dev/owner"
EXTRA_LABEL = "worldstack.dev/extra-object"
COMPONENT_LABEL = "app.kubernetes.io/component"
CHART_LABEL = "cardinal.argus.gg/instance"
"""On the Deployments of World Engine's official chart."""

GROUP_ANNOTATION = "worldstack.dev/group"
"""On an extra object whose kind and name another group's also has. It then goes by `Kind.group/name`."""
SEEDS_ANNOTATION = "worldstack.dev/seeded-fields"
RESTARTS_ANNOTATION = "worldstack.dev/restarts"
"""On a shard's Deployment: whether a restart is `unnoticed` by players, or their requests are `held` or `failing`."""
RELEASE_ANNOTATION = "worldstack.dev/rehearsed-release"
"""On a rehearsal's Job, and on the Deployments that it is for: the image, and a digest of the command and variables."""
PAUSED_ANNOTATION = "worldstack.dev/replicas-before-restore"
"""On a Deployment that a restore of the database has stopped."""
REVISION_ANNOTATION = "worldstack.dev/revision-of-"
"""Followed by a variable's name, on a pod: changes when that variable's Secret does, which restarts the pod."""
NAMED_BY_CONTENT = {"argocd.argoproj.io/compare-options": "IgnoreExtraneous"}
"""Annotations for an object that a later one takes the place of. Argo CD would call a stack with both out of sync."""

_ABSENT: tuple[object, ...] = (None, "", [], {})


def metadata(
    name: str, namespace: str, labels: Mapping[str, str] | None = None, annotations: Mapping[str, str] | None = None
) -> Manifest:
    return present(name=name, namespace=namespace, labels=dict(labels or {}), annotations=dict(annotations or {}))


def present(**fields: Any) -> Manifest:
    """The optional fields that have a value."""
    return {name: value for name, value in fields.items() if value or value not in _ABSENT}


def unshared(objects: list[Manifest]) -> list[Manifest]:
    """A deep copy, for code that may change objects in place. Ours never does, so our objects share their parts."""
    return list(json.loads(json.dumps(objects)))


def key_of(manifest: Mapping[str, Any]) -> str:
    """`Kind/name`, which is how people and settings name one object of a stack."""
    group = manifest["metadata"].get("annotations", {}).get(GROUP_ANNOTATION)
    kind = f"{manifest['kind']}.{group}" if group else manifest["kind"]
    return f"{kind}/{manifest['metadata']['name']}"


def is_extra(manifest: Manifest) -> bool:
    """Whether a user wrote the object."""
    return EXTRA_LABEL in manifest["metadata"].get("labels", ())


def may_sleep(workload: Manifest) -> bool:
    return SLEEP_LABEL in workload["metadata"].get("labels", {})


def starts_asleep(workload: Manifest) -> bool:
    return may_sleep(workload) and workload["metadata"]["labels"][SLEEP_LABEL] == STARTS_ASLEEP


def is_asleep(live: Manifest) -> bool:
    return may_sleep(live) and not live["spec"]["replicas"] and not is_paused(live)


def is_paused(live: Manifest) -> bool:
    """Whether a restore of the database has stopped it."""
    return PAUSED_ANNOTATION in live["metadata"].get("annotations", {})


def config_map(meta: Manifest, data: Mapping[str, str] | None = None) -> Manifest:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, **present(data=dict(data or {}))}


def secret_manifest(name: str, namespace: str, values: Mapping[str, str]) -> Manifest:
    # Not stringData: server-side apply cannot remove a key that was written through it.
    data = {key: value if has_placeholder(value) else encode_secret(value) for key, value in values.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata(name, namespace), "type": "Opaque", "data": data}


def pending_secret(name: str, namespace: str, keys: Iterable[str]) -> Manifest:
    """A Secret whose values Pulumi fills in."""
    return secret_manifest(name, namespace, {key: placeholder(f"{name}/{key}") for key in keys})


def encode_secret(value: str) -> str:
    return base64.b64encode(value.encode()).decode()
