"""What shards and services share: their settings, their variables and the Deployment around them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from worldstack.k8s.objects.common import COMPONENT_LABEL, PROJECT_LABEL, SEEDS_ANNOTATION, Manifest, metadata, present
from worldstack.k8s.objects.pods import disruption_budget
from worldstack.merging import merge
from worldstack.names import digest, dns_label
from worldstack.options.game import ManifestOptions
from worldstack.options.snapshots import Snapshots
from worldstack.options.values import SecretRef
from worldstack.options.workloads import EVERY, InstanceOptions, ServiceOptions, ShardOptions, WorkloadOptions
from worldstack.validation import given
from worldstack.world import Service, Shard, World

Variables = dict[str, str | SecretRef]

KEEPER_CONTAINER, IMAGE_VARIABLE = "keeper", "WORLDSTACK_IMAGE"
SETTLE_SECONDS = 2
"""How long a pod must stay ready to count. A shard opens its port before it restores, and may still exit after that."""

RECREATE = {"type": "Recreate"}
ROLLING = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}

_SHARD_RESOURCES = {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
_SERVICE_RESOURCES = {"requests": {"cpu": "100m", "memory": "128Mi"}}
_NATS_FILES = "/var/run/worldstack/nats"


@dataclass(frozen=True)
class Identity:
    """How one workload's objects are named and found."""

    name: str
    namespace: str
    selector: dict[str, str]
    labels: dict[str, str]

    def metadata(self, annotations: Mapping[str, str] | None = None) -> Manifest:
        return metadata(self.name, self.namespace, self.labels, annotations)


def instance_name(world: World, instance_id: str) -> str:
    # The suffix keeps a shard called `db` or `meta-service` apart from the helpers and services.
    return dns_label(f"{world.project}-{instance_id}-shard")


def game_labels(world: World, component: str, name: str) -> dict[str, str]:
    return {
        "app.kubernetes.io/name": name,
        "app.kubernetes.io/part-of": world.project,
        COMPONENT_LABEL: component,
        PROJECT_LABEL: world.project,
    }


def workload_settings(pods: Manifest, table: Mapping[str, Manifest], name: str, declared: Manifest) -> Manifest:
    """From general to particular: all pods, all shards or services, what world.toml declares, and this one."""
    return merge(pods, table.get(EVERY, {}), declared, table.get(name, {}))


def _given(options: ManifestOptions, table: Mapping[str, WorkloadOptions], name: str, declared: Manifest) -> Manifest:
    written = {key: given(table.get(key)) for key in (EVERY, name)}
    return workload_settings(given(options.pods), written, name, declared)


def shard_settings(shard: Shard, options: ManifestOptions) -> ShardOptions:
    declared: dict[str, Any] = {"image": options.images.get(shard.id)} if shard.id in options.images else {}
    if shard.resources:
        declared["resources"] = {
            side: {"cpu": f"{amounts.cpu}m", "memory": f"{amounts.memory}Mi"} for side, amounts in shard.resources
        }
    written = _given(options, options.shards, shard.id, declared)
    return ShardOptions.model_validate(merge({"resources": _SHARD_RESOURCES}, written))


def instance_settings(world: World, options: ManifestOptions) -> dict[str, ShardOptions]:
    settings = {}
    for shard in world.shards:
        shared = shard_settings(shard, options)
        for name in shard.instance_ids:
            own = options.instances.get(name)
            settings[name] = ShardOptions.model_validate(merge(given(shared), given(own))) if own else shared
    return settings


def service_settings(service: Service, options: ManifestOptions) -> ServiceOptions:
    defaults = {"resources": _SERVICE_RESOURCES} | ({"user": 999} if service.config_db else {})
    declared = present(image=options.images.get(service.id, service.image), env=service.env)
    return ServiceOptions.model_validate(merge(defaults, _given(options, options.services, service.id, declared)))


def engine_variables(world: World, name: str, options: ManifestOptions) -> Variables:
    """The address of a shard instance or service, and how it reaches NATS."""
    return {
        "CARDINAL_REGION": options.region,
        "CARDINAL_ORG": world.organization,
        "CARDINAL_PROJECT": world.project,
        "CARDINAL_SHARD_ID": name,
        **nats_variables(options),
    }


def nats_variables(options: ManifestOptions) -> Variables:
    variables: Variables = {"NATS_URL": options.nats_url}
    if options.nats_credentials:
        variables["NATS_CREDENTIALS_FILE"] = f"{_NATS_FILES}-user/nats.creds"
    if options.nats_ca:
        # The engine has no setting for a CA, but Go trusts every certificate in these folders.
        variables["SSL_CERT_DIR"] = f"/etc/ssl/certs:{_NATS_FILES}-ca"
    return variables


def snapshot_variables(snapshots: Snapshots) -> Variables:
    by_storage = {
        "none": {"CARDINAL_SNAPSHOT_STORAGE_TYPE": "NOP"},
        "jetstream": present(
            CARDINAL_SNAPSHOT_STORAGE_TYPE="JETSTREAM",
            CARDINAL_SNAPSHOT_STORAGE_MAX_BYTES=str(snapshots.max_bytes or ""),
        ),
        "s3": present(
            CARDINAL_SNAPSHOT_STORAGE_TYPE="S3",
            CARDINAL_S3_BUCKET=snapshots.bucket,
            CARDINAL_S3_ENDPOINT=snapshots.endpoint,
            AWS_REGION=snapshots.region,
        ),
    }
    return {**by_storage[snapshots.storage], "CARDINAL_SNAPSHOT_RATE": str(snapshots.rate)}


class Volumes:
    """A pod's volumes, beside where its container mounts them."""

    def __init__(self) -> None:
        self.volumes: list[Manifest] = []
        self.mounts: list[Manifest] = []

    def add(self, name: str, path: str, **source: Manifest) -> "Volumes":
        self.volumes.append({"name": name, **source})
        self.mounts.append({"name": name, "mountPath": path})
        return self

    def add_secrets(self, mounts: Mapping[str, str], prefix: str = "secret") -> "Volumes":
        for path, secret in sorted(mounts.items()):
            self.add(f"{prefix}-{digest(path)}", path, secret={"secretName": secret})
        return self

    def add_nats_files(self, options: ManifestOptions) -> "Volumes":
        for part, file, ref in (("user", "nats.creds", options.nats_credentials), ("ca", "ca.crt", options.nats_ca)):
            if ref:
                source = {"secretName": ref.name, "items": [{"key": ref.key, "path": file}]}
                self.add(f"nats-{part}", f"{_NATS_FILES}-{part}", secret=source)
        return self


def eviction_annotations(settings: WorkloadOptions) -> dict[str, str]:
    avoid = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    # Karpenter would not let such a pod go even in a drain.
    return {"allow": {}, "avoid": avoid, "block": avoid | {"karpenter.sh/do-not-disrupt": "true"}}[settings.eviction]


def deployment(
    identity: Identity,
    settings: InstanceOptions | ServiceOptions,
    template: Manifest,
    replicas: int,
    strategy: Manifest,
) -> list[Manifest]:
    """The Deployment, and the budget that guards it if its eviction is blocked."""
    image = f"spec.template.spec.containers[{template['spec']['containers'][0]['name']}].image"
    # The keeper's variable is handed over with the image, or a new tag would restart the pod for nothing.
    copy = f"spec.template.spec.initContainers[{KEEPER_CONTAINER}].env[{IMAGE_VARIABLE}]"
    has_keeper = any(each["name"] == KEEPER_CONTAINER for each in template["spec"].get("initContainers", []))
    seed_paths = {
        "image": [image, copy] if has_keeper else [image],
        "replicas": ["spec.replicas"],
    }
    seeds = [each for field, paths in seed_paths.items() if field in settings.seed for each in paths]
    seeded = {SEEDS_ANNOTATION: ",".join(seeds)} if seeds else {}
    workload = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": identity.metadata(settings.annotations | seeded),
        "spec": {
            "replicas": replicas,
            "strategy": strategy,
            "minReadySeconds": SETTLE_SECONDS,
            "revisionHistoryLimit": 2,
            "selector": {"matchLabels": dict(identity.selector)},
            "template": template,
        },
    }
    if settings.eviction != "block":
        return [workload]
    return [workload, disruption_budget(identity.name, identity.namespace, identity.selector, max_unavailable=0)]
