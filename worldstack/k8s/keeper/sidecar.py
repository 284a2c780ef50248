"""The keeper beside each engine."""

import re
from collections.abc import Mapping, Sequence

from worldstack.k8s.game.shard_variables import engine_digest, shard_variables
from worldstack.k8s.keeper.archive import SCRIPT
from worldstack.k8s.keeper.gate import gate_pods_name
from worldstack.k8s.keeper.pods import (
    BUSYBOX,
    LENDS_ITS_SHELL,
    add_code,
    add_identity,
    add_restic,
    add_scratch,
    add_tools,
    backup_source,
    code_config_map,
    code_name,
    keeper_container,
    restic_variables,
)
from worldstack.k8s.monitoring.manifests import METRICS_PORTS
from worldstack.k8s.objects.common import PROJECT_LABEL, Manifest, config_map, metadata, present
from worldstack.k8s.objects.pods import field_variable, literal
from worldstack.k8s.objects.variables import INSTANCE_VARIABLE, Variables, engine_variables, snapshot_variables
from worldstack.k8s.objects.volumes import Volumes
from worldstack.k8s.objects.workloads import IMAGE_VARIABLE, KEEPER_CONTAINER
from worldstack.keeper.formats.paths import (
    CODE,
    READY,
    REHEARSED_FILE,
    SCRATCH,
    SEEDED_SUFFIX,
    SETTINGS,
    SOAK_SUFFIX,
    WEBHOOK_FILE,
)
from worldstack.names import dns_label
from worldstack.options.durations import parse_duration
from worldstack.options.game import ManifestOptions
from worldstack.options.values import SecretRef
from worldstack.options.workloads import ShardOptions
from worldstack.world import Shard, World

SERVICE_VARIABLE = "WORLDSTACK_SERVICE"

REACHES_A_STORE = re.compile(r"CARDINAL_S3_\w+|(NATS|AWS)_\w+|(?i:(https?|no)_proxy)")
_NAMES_OR_TRUSTS_A_STORE = re.compile(r"CARDINAL_(REGION|ORG|PROJECT)|SSL_CERT_\w+")

# Passes once the keeper says that the old pod may go. An open port proves nothing.
STARTUP_PROBE = {
    "exec": {"command": [*BUSYBOX, "test", "-e", READY]},
    "periodSeconds": 1,
    "timeoutSeconds": 5,
    "failureThreshold": 10**8,
}


def guarded_command(entrypoint: Sequence[str]) -> list[str]:
    return [*BUSYBOX, "sh", f"{CODE}/{SCRIPT}", *map(literal, entrypoint)]


def add_keeper(
    volumes: Volumes, world: World, shard: Shard, settings: ShardOptions, options: ManifestOptions
) -> list[Manifest]:
    """Add the keeper's volumes to a shard's, and return its init containers. The last is the sidecar."""
    add_code(volumes, code_name(world))
    add_tools(volumes)
    own = add_scratch(add_identity(Volumes()))
    own.add("keeper-settings", SETTINGS, projected={"sources": _settings_sources(world, options)})
    variables = store_variables(world, settings, options) | _sidecar_variables(world, shard, settings, options)
    containers = []
    source = backup_source(world, options)
    if source:
        containers.append(add_restic(own, source))
        variables |= restic_variables(source, options.namespace)
    volumes.volumes += own.volumes
    sidecar = keeper_container(
        KEEPER_CONTAINER,
        options.snapshots.keeper_image,
        options.snapshots.resources,
        ["sidecar"],
        variables,
        restartPolicy="Always",
        ports=METRICS_PORTS,
        volumeMounts=[*(each for each in volumes.mounts if each["name"] != "tmp"), *own.mounts],
        lifecycle=LENDS_ITS_SHELL,
    )
    sidecar["env"].append(field_variable("POD_TEMPLATE", "metadata.labels['pod-template-hash']"))
    return [*containers, sidecar]


def _sidecar_variables(world: World, shard: Shard, settings: ShardOptions, options: ManifestOptions) -> Variables:
    of_engine = shard_variables(world, shard, settings, options)
    variables: Variables = {
        INSTANCE_VARIABLE: "",  # Each instance fills in these two.
        SERVICE_VARIABLE: "",
        # Checkpoints name the image that saved them, and a pod cannot ask for its own.
        IMAGE_VARIABLE: str(settings.image),
        "WORLDSTACK_ENGINE_DIGEST": engine_digest(settings, of_engine),
        "WORLDSTACK_SHRINK_LIMIT": str(options.snapshots.shrink_limit),
        "WORLDSTACK_SLOWDOWN_LIMIT": str(settings.slowdown_limit),
        "WORLDSTACK_BOOT_TIMEOUT": str(settings.boot_timeout),
        "WORLDSTACK_GRACE_PERIOD": str(settings.grace_period),
        "CARDINAL_SNAPSHOT_RATE": str(options.snapshots.rate),  # A first guess at the pace, which the keeper measures.
    }
    own_rate = settings.env.get("CARDINAL_SNAPSHOT_RATE")
    if isinstance(own_rate, str) and own_rate.isdecimal():
        variables["CARDINAL_SNAPSHOT_RATE"] = own_rate
    if shard.tick_rate:
        variables["WORLDSTACK_TICK_RATE"] = str(shard.tick_rate)
    if options.has_gate:
        variables["WORLDSTACK_GATE"] = gate_pods_name(world)
    log_level = settings.env.get("LOG_LEVEL") or settings.log_level or shard.log_level
    if log_level not in ("trace", "debug", "info"):
        variables["WORLDSTACK_QUIET"] = "warn" if log_level == "warn" else "error"
    return variables


def keeper_manifests(world: World, settings: Mapping[str, ShardOptions], options: ManifestOptions) -> list[Manifest]:
    """`settings` are each instance's."""
    if not options.has_keeper:
        return []
    labels = {PROJECT_LABEL: world.project}
    # The second is there even if it is empty. Pulumi would delete it only after the new pods had read it.
    return [
        code_config_map(code_name(world), options.namespace, labels),
        config_map(
            metadata(_settings_name(world), options.namespace, labels), _settings_files(world, settings, options)
        ),
    ]


def _settings_files(world: World, settings: Mapping[str, ShardOptions], options: ManifestOptions) -> dict[str, str]:
    """These are not among the pod's variables, since a change would then restart the pod."""
    files = {name + SEEDED_SUFFIX: "image" for name, own in settings.items() if "image" in own.seed}
    for name, seconds in soak_seconds(world, settings, options).items():
        files[name + SOAK_SUFFIX] = str(seconds)
    if options.has_rehearsal:
        files[REHEARSED_FILE] = "true"
    webhook = options.snapshots.checkpoints.webhook
    if isinstance(webhook, str):
        files[WEBHOOK_FILE] = webhook
    return files


def soak_seconds(world: World, settings: Mapping[str, ShardOptions], options: ManifestOptions) -> dict[str, int]:
    """By instance, for the first of each pool that runs. That is the one in a rollout's first wave."""
    if not options.has_keeper:
        return {}
    found = {}
    for shard in world.shards:
        first = next((name for name in shard.instance_ids if name not in options.stopped), None)
        if first and (soak := settings[first].soak):
            found[first] = int(parse_duration(soak).total_seconds())
    return found


def _settings_sources(world: World, options: ManifestOptions) -> list[Manifest]:
    """No world waits for a webhook's Secret."""
    sources = [{"configMap": {"name": _settings_name(world), "optional": True}}]
    webhook = options.snapshots.checkpoints.webhook
    if isinstance(webhook, SecretRef):
        items = [{"key": webhook.key, "path": WEBHOOK_FILE}]
        sources.append({"secret": {"name": webhook.name, "items": items, "optional": True}})
    return sources


def store_variables(world: World, settings: ShardOptions, options: ManifestOptions) -> Variables:
    """What the keeper's code needs to reach the store, which it does as the engine does."""
    of_engine = {**engine_variables(world, "", options), **snapshot_variables(options.snapshots), **settings.env}
    checkpoints = options.snapshots.checkpoints
    return {
        **{name: value for name, value in of_engine.items() if _is_for_the_store(name)},
        **present(WORLDSTACK_KEEP=str(checkpoints.keep), WORLDSTACK_MAX_BYTES=str(checkpoints.max_bytes or "")),
        "TMPDIR": SCRATCH,
    }


def _is_for_the_store(variable: str) -> bool:
    return bool(REACHES_A_STORE.fullmatch(variable) or _NAMES_OR_TRUSTS_A_STORE.fullmatch(variable))


def _settings_name(world: World) -> str:
    return dns_label(f"{world.project}-keeper-settings")
