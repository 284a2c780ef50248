"""The boot guard and the checkpoint CronJob: stock images that run the keeper's scripts."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from worldstack.k8s.objects import PROJECT_LABEL, Manifest, metadata, present
from worldstack.k8s.options import ManifestOptions
from worldstack.k8s.pods import container, environment, field_variable, literal, pod_template
from worldstack.k8s.workloads import Variables, Volumes, game_labels, instance_settings, nats_variables
from worldstack.names import dns_label
from worldstack.world import World

SCRIPTS = "/worldstack/scripts"
SCRATCH = "/worldstack/scratch"
_TOOLS = "/worldstack/bin"
_JOB_RESOURCES = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}}


def is_guarded(options: ManifestOptions) -> bool:
    return options.snapshots.storage == "jetstream" and options.snapshots.guard


def checkpoints_name(project: str) -> str:
    return dns_label(f"{project}-checkpoints", 52)


def guarded_command(entrypoint: Sequence[str]) -> list[str]:
    return [f"{_TOOLS}/busybox-loader", f"{_TOOLS}/busybox", "sh", f"{SCRIPTS}/guard.sh", *map(literal, entrypoint)]


def guard_variables(world: World, options: ManifestOptions) -> Variables:
    checkpoints = options.snapshots.checkpoints
    return {
        "WORLDSTACK_BUCKETS": f"{world.organization}_{world.project}",
        "WORLDSTACK_KEEP": str(checkpoints.keep),
        **present(WORLDSTACK_MAX_BYTES=str(checkpoints.max_bytes or "")),
    }


def add_guard(volumes: Volumes, world: World, options: ManifestOptions, resources: Manifest) -> Manifest:
    """Add the guard's volumes to a shard's, and return the init container that copies its tools into one."""
    _add_scripts(volumes, world).add("guard-tools", _TOOLS, emptyDir={})
    copy = f"cp /usr/local/bin/nats /bin/busybox {_TOOLS}/ && cp /lib/ld-musl-*.so.1 {_TOOLS}/busybox-loader"
    return container(
        "guard-tools",
        options.snapshots.tools_image,
        command=["/bin/sh", "-c", copy],
        workingDir="/",  # The image's own is root's home.
        resources=resources,
        volumeMounts=volumes.mounts[-1:],
    )


def guard_manifests(world: World, options: ManifestOptions) -> list[Manifest]:
    if not is_guarded(options):
        return []
    name = checkpoints_name(world.project)
    labels = options.pods.labels | game_labels(world, "checkpoints", "checkpoints")
    running = [instance.id for instance in world.instances if instance.id not in options.stopped]
    seeded = [name for name, settings in instance_settings(world, options).items() if "image" in settings.seed]
    scripts = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata(name, options.namespace, {PROJECT_LABEL: world.project}),
        "data": _scripts() | present(seeded="\n".join(seeded)),
    }
    cron_job = {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": metadata(name, options.namespace, labels, options.pods.annotations),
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
                    "template": _job_pod(world, labels, running, options),
                }
            },
        },
    }
    return [scripts, cron_job]


def _job_pod(world: World, labels: dict[str, str], instances: list[str], options: ManifestOptions) -> Manifest:
    checkpoints = options.snapshots.checkpoints
    variables = {
        **nats_variables(options),
        **guard_variables(world, options),
        "WORLDSTACK_STALE_AFTER": str(checkpoints.stale_after),
        **present(WORLDSTACK_WEBHOOK=checkpoints.webhook),
    }
    volumes = _add_scripts(Volumes(), world).add_nats_files(options)
    job = container(
        "checkpoints",
        options.snapshots.tools_image,
        command=["/bin/sh", f"{SCRIPTS}/watch.sh", *instances],
        workingDir="/",
        env=[*environment(variables), field_variable("POD_NAMESPACE", "metadata.namespace")],
        resources=_JOB_RESOURCES,
        volumeMounts=volumes.mounts,
    )
    return pod_template(
        options.pods, labels, [job], restartPolicy="Never", terminationGracePeriodSeconds=1, volumes=volumes.volumes
    )


def _add_scripts(volumes: Volumes, world: World) -> Volumes:
    # From a ConfigMap, so that a newer worldstack changes the scripts without restarting every world.
    volumes.add("guard-scripts", SCRIPTS, configMap={"name": checkpoints_name(world.project)})
    return volumes.add("guard-scratch", SCRATCH, emptyDir={})


@cache
def _scripts() -> dict[str, str]:
    folder = files("worldstack.keeper") / "scripts"
    return {
        name: (folder / name).read_text(encoding="utf-8") for name in ("store.sh", "guard.sh", "watch.sh", "tool.sh")
    }
