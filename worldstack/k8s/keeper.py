"""The keeper in the cluster: beside each engine, and as the CronJob that takes checkpoints."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from worldstack.k8s.keeper_archive import ARCHIVE, SCRIPT, keeper_files
from worldstack.k8s.objects import PROJECT_LABEL, Manifest, metadata, present
from worldstack.k8s.options import ManifestOptions, ShardOptions
from worldstack.k8s.pods import container, environment, field_variable, literal, pod_template, revisions
from worldstack.k8s.workloads import (
    IMAGE_VARIABLE,
    KEEPER_CONTAINER,
    Variables,
    Volumes,
    engine_variables,
    game_labels,
    snapshot_variables,
)
from worldstack.keeper.paths import CLUSTER, CODE, READY, SCRATCH, SEEDED, TOOLS
from worldstack.names import dns_label
from worldstack.world import Instance, World

# The stock image has no bytecode, so what the first start compiles is kept for later commands.
KEEPER_COMMAND = ("python3", "-OO", "-X", f"pycache_prefix={SCRATCH}/bytecode", f"{CODE}/{ARCHIVE}")

_BUSYBOX = (f"{TOOLS}/busybox-loader", f"{TOOLS}/busybox")
_RESOURCES = {"requests": {"cpu": "10m", "memory": "48Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}}
_REACHES_A_STORE = re.compile(r"CARDINAL_(REGION|ORG|PROJECT|S3_\w+)|(NATS|AWS|SSL_CERT)_\w+|(?i:(https?|no)_proxy)")
# The kubelet starts the engine's container only after this. When the keeper restarts, the copies are in use.
_COPY_SHELL = f"cd {TOOLS}; [ -e busybox-loader ] || {{ cp /bin/busybox . && cp /lib/ld-musl-*.so.1 busybox-loader; }}"


# Passes once the keeper has seen the engine run its world. An open port proves nothing, and the old pod then goes.
STARTUP_PROBE = {
    "exec": {"command": [*_BUSYBOX, "test", "-e", READY]},
    "periodSeconds": 1,
    "timeoutSeconds": 5,
    "failureThreshold": 10**8,
}


def checkpoints_name(project: str) -> str:
    return dns_label(f"{project}-checkpoints", 52)


def guarded_command(entrypoint: Sequence[str]) -> list[str]:
    return [*_BUSYBOX, "sh", f"{CODE}/{SCRIPT}", *map(literal, entrypoint)]


def add_code(volumes: Volumes, world: World) -> Volumes:
    return volumes.add("keeper-code", CODE, configMap={"name": _code_name(world)})


def add_identity(volumes: Volumes) -> Volumes:
    return volumes.add("keeper-cluster", CLUSTER, configMap={"name": "kube-root-ca.crt"})


def keeper_container(
    name: str, arguments: Sequence[str], variables: Variables, options: ManifestOptions, **fields: Any
) -> Manifest:
    place = {"POD_NAMESPACE": "metadata.namespace", "POD_UID": "metadata.uid", "POD_IP": "status.podIP"}
    return container(
        name,
        options.snapshots.keeper_image,
        command=[*KEEPER_COMMAND, *arguments],
        env=[*environment(variables), *(field_variable(*each) for each in place.items())],
        resources=_RESOURCES,
        **fields,
    )


def add_keeper(
    volumes: Volumes, world: World, instance: Instance, settings: ShardOptions, options: ManifestOptions
) -> Manifest:
    """Add the keeper's volumes to a shard's, and return its sidecar."""
    add_code(volumes, world).add("keeper-tools", TOOLS, emptyDir={})
    own = add_identity(Volumes()).add("keeper-scratch", SCRATCH, emptyDir={})
    own.add("keeper-seeded", SEEDED, configMap={"name": _seeded_name(world), "optional": True})
    volumes.volumes += own.volumes
    level = settings.env.get("LOG_LEVEL") or settings.log_level or instance.shard.log_level
    variables: Variables = {
        **_variables(world, settings, options),
        "CARDINAL_SHARD_ID": instance.id,
        IMAGE_VARIABLE: str(
            settings.image
        ),  # Checkpoints name the image that saved them. A pod cannot ask for its own.
        "WORLDSTACK_SHRINK_LIMIT": str(options.snapshots.shrink_limit),
        "WORLDSTACK_BOOT_TIMEOUT": str(settings.boot_timeout),
        **({} if level in ("trace", "debug", "info") else {"WORLDSTACK_QUIET": "true"}),
    }
    return keeper_container(
        KEEPER_CONTAINER,
        ["sidecar"],
        variables,
        options,
        restartPolicy="Always",
        volumeMounts=[*(each for each in volumes.mounts if each["name"] != "tmp"), *own.mounts],
        lifecycle={"postStart": {"exec": {"command": ["sh", "-c", _COPY_SHELL]}}},
    )


def keeper_manifests(world: World, settings: Mapping[str, ShardOptions], options: ManifestOptions) -> list[Manifest]:
    """`settings` are each instance's."""
    if not options.has_keeper:
        return []

    def config_map(name: str, **content: object) -> Manifest:
        place = metadata(name, options.namespace, {PROJECT_LABEL: world.project})
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": place, **content}

    _, archive, script = keeper_files()
    seeded = {name: "image" for name, own in settings.items() if "image" in own.seed}
    labels = options.pods.labels | game_labels(world, "checkpoints", "checkpoints")
    running = [name for name in settings if name not in options.stopped]
    cron_job = {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": metadata(checkpoints_name(world.project), options.namespace, labels, options.pods.annotations),
        "spec": {
            "schedule": options.snapshots.checkpoints.schedule,
            "suspend": not running,
            "concurrencyPolicy": "Forbid",
            "successfulJobsHistoryLimit": 1,
            "failedJobsHistoryLimit": 3,
            "jobTemplate": {
                # A retry would page twice. The deadline frees the schedule from a run that cannot start.
                "spec": {
                    "backoffLimit": 0,
                    "activeDeadlineSeconds": 3600,
                    "template": _job_pod(world, labels, running, next(iter(settings.values())), options),
                }
            },
        },
    }
    return [
        config_map(_code_name(world), data={SCRIPT: script}, binaryData={ARCHIVE: archive}),
        *(
            [config_map(_seeded_name(world), data=seeded)] if seeded else []
        ),  # Apart from the pod, which it would restart.
        cron_job,
    ]


def _job_pod(
    world: World, labels: dict[str, str], instances: list[str], first: ShardOptions, options: ManifestOptions
) -> Manifest:
    """It reaches the store as the first instance does: by its variables, mounts and, for S3, service account."""
    checkpoints = options.snapshots.checkpoints
    variables = {
        **_variables(world, first, options),
        "WORLDSTACK_STALE_AFTER": str(checkpoints.stale_after),
        **present(WORLDSTACK_WEBHOOK=checkpoints.webhook),
    }
    volumes = Volumes().add_nats_files(options).add_secrets(first.mounts)
    add_code(volumes, world).add("keeper-scratch", SCRATCH, emptyDir={})
    job = keeper_container("checkpoints", ["checkpoint", *instances], variables, options, volumeMounts=volumes.mounts)
    identity = {"service_account": first.service_account} if options.snapshots.storage == "s3" else {}
    pods = options.pods.model_copy(update=identity)
    return pod_template(
        pods,
        labels,
        [job],
        annotations=revisions(variables),
        restartPolicy="Never",
        terminationGracePeriodSeconds=1,
        volumes=volumes.volumes,
    )


def _variables(world: World, settings: ShardOptions, options: ManifestOptions) -> Variables:
    engines = {**engine_variables(world, "", options), **snapshot_variables(options.snapshots), **settings.env}
    checkpoints = options.snapshots.checkpoints
    return {
        **{name: value for name, value in engines.items() if _REACHES_A_STORE.fullmatch(name)},
        **present(WORLDSTACK_KEEP=str(checkpoints.keep), WORLDSTACK_MAX_BYTES=str(checkpoints.max_bytes or "")),
        "TMPDIR": SCRATCH,
    }


def _code_name(world: World) -> str:
    """By its content, so that new code reaches a pool in waves, as a new image does."""
    return dns_label(f"{world.project}-keeper-{keeper_files()[0]}")


def _seeded_name(world: World) -> str:
    return dns_label(f"{world.project}-seeded-images")
