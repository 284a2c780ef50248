"""What every pod that runs the keeper's code has: its container, its volumes, and restic where there are backups."""

from collections.abc import Mapping, Sequence
from typing import Any

from worldstack.field_paths import value_at, with_value
from worldstack.k8s.keeper.archive import ARCHIVE, keeper_files
from worldstack.k8s.objects.common import NAMED_BY_CONTENT, Manifest, config_map, metadata
from worldstack.k8s.objects.jobs import temporary_copy, temporary_job
from worldstack.k8s.objects.pods import container, environment, field_variable
from worldstack.k8s.objects.variables import Variables
from worldstack.k8s.objects.volumes import Volumes
from worldstack.keeper.formats.paths import CLUSTER, CODE, RESTIC, RESTIC_VARIABLE, SCRATCH, TOOLS
from worldstack.names import dns_label
from worldstack.options.backups import BackupSource
from worldstack.options.game import ManifestOptions
from worldstack.options.pods import Resources
from worldstack.world import World

# The stock image has no bytecode, so what the first start compiles is kept for later commands.
KEEPER_COMMAND = ("python3", "-OO", "-X", f"pycache_prefix={SCRATCH}/bytecode", f"{CODE}/{ARCHIVE}")
CODE_VOLUME = "keeper-code"
_CODE_NAME = ("spec", "template", "spec", "volumes", CODE_VOLUME, "configMap", "name")
TOOLS_MOUNT = {"name": "keeper-tools", "mountPath": TOOLS}
BUSYBOX = (f"{TOOLS}/busybox-loader", f"{TOOLS}/busybox")
# The kubelet starts the pod's next container only after this hook. When a keeper restarts, the copies are in use.
_COPY_SHELL = f"cd {TOOLS}; [ -e busybox-loader ] || {{ cp /bin/busybox . && cp /lib/ld-musl-*.so.1 busybox-loader; }}"
LENDS_ITS_SHELL = {"postStart": {"exec": {"command": ["sh", "-c", _COPY_SHELL]}}}
SCRATCH_MOUNT = {"name": "keeper-scratch", "mountPath": SCRATCH}

RESOURCES = {"requests": {"cpu": "10m", "memory": "48Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}}
RESTIC_RESOURCES = RESOURCES | {"limits": {"cpu": "1", "memory": "1Gi"}}


def code_name(world: World) -> str:
    """Name the code's ConfigMap by its content, so that new code reaches a pool in waves, as a new image does."""
    return dns_label(f"{world.project}-keeper-{keeper_files().digest}")


def temporary_job_and_code(job: Manifest, objects: Sequence[Manifest], suffix: str) -> tuple[Manifest, Manifest]:
    """A temporary copy of the Job, and one of the keeper's code for it to mount. That code may not be deployed."""
    mounted_name = value_at(job, _CODE_NAME)
    (code,) = (temporary_copy(each, suffix) for each in objects if each["metadata"]["name"] == mounted_name)
    return temporary_job(with_value(job, _CODE_NAME, code["metadata"]["name"]), suffix), code


def code_config_map(name: str, namespace: str, labels: Mapping[str, str]) -> Manifest:
    files = keeper_files()
    meta = metadata(name, namespace, labels, NAMED_BY_CONTENT)
    return config_map(meta, files.texts) | {"binaryData": {ARCHIVE: files.archive}}


def add_code(volumes: Volumes, name: str) -> Volumes:
    return volumes.add(CODE_VOLUME, CODE, configMap={"name": name})


def add_tools(volumes: Volumes) -> Volumes:
    """Mount the folder in which the keeper's container leaves its shell for the others."""
    return volumes.add(TOOLS_MOUNT["name"], TOOLS, emptyDir={})


def add_identity(volumes: Volumes) -> Volumes:
    """Mount the cluster's certificate authority, by which the keeper tells this cluster from another."""
    return volumes.add("keeper-cluster", CLUSTER, configMap={"name": "kube-root-ca.crt"})


def add_scratch(volumes: Volumes) -> Volumes:
    return volumes.add(SCRATCH_MOUNT["name"], SCRATCH, emptyDir={})


def keeper_container(
    name: str, image: str, resources: Resources, arguments: Sequence[str], variables: Variables, **fields: Any
) -> Manifest:
    return container(
        name,
        image,
        command=[*KEEPER_COMMAND, *arguments],
        env=[
            *environment(variables),
            field_variable("POD_NAMESPACE", "metadata.namespace"),
            field_variable("POD_UID", "metadata.uid"),
            field_variable("POD_IP", "status.podIP"),
        ],
        resources=resources.over(RESTIC_RESOURCES if "WORLDSTACK_BACKUPS" in variables else RESOURCES),
        **fields,
    )


def backup_source(world: World, options: ManifestOptions) -> BackupSource | None:
    if not (options.backups and options.has_backups):
        return None
    game = f"{world.organization}_{world.project}"
    snapshots = options.snapshots
    return BackupSource(
        backups=options.backups, game=game, keeper_image=snapshots.keeper_image, keeper_resources=snapshots.resources
    )


def restic_variables(source: BackupSource, namespace: str) -> Variables:
    backups = source.backups
    variables: Variables = {"WORLDSTACK_BACKUPS": f"{backups.store}/{source.game}_{backups.stack}_{namespace}"}
    for name, value in {**backups.env, "RESTIC_PASSWORD": backups.key}.items():
        variables[RESTIC_VARIABLE + name] = value
    if backups.required:
        variables["WORLDSTACK_BACKUP_REQUIRED"] = "true"
    if backups.history:
        variables["WORLDSTACK_BACKUP_HISTORY"] = backups.history
    if backups.before:
        variables["WORLDSTACK_BACKUP_BEFORE"] = f"{backups.before.timestamp():.0f}"
    variables["TMPDIR"] = SCRATCH
    return variables


def add_restic(volumes: Volumes, source: BackupSource) -> Manifest:
    """Add the Secrets that restic reads, and return the init container that puts it in the scratch folder."""
    volumes.add_secrets(source.backups.mounts, prefix="restic")
    command = ["cp", "/usr/bin/restic", RESTIC]
    resources = source.keeper_resources.over(RESOURCES)
    return container("restic", source.backups.image, command=command, resources=resources, volumeMounts=[SCRATCH_MOUNT])
