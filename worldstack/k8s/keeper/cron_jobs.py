"""The CronJobs: checkpoints, backups and the drill."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from worldstack.k8s.game.services import backs_up_files, service_name
from worldstack.k8s.keeper.pods import (
    RESTIC_RESOURCES,
    SCRATCH_MOUNT,
    add_code,
    add_identity,
    add_restic,
    add_scratch,
    backup_source,
    code_name,
    keeper_container,
    restic_variables,
)
from worldstack.k8s.keeper.sidecar import store_variables
from worldstack.k8s.objects.common import PROJECT_LABEL, SERVICE_LABEL, Manifest, metadata, present
from worldstack.k8s.objects.pods import container, environment, literal, on_the_node_of, pod_template, revisions
from worldstack.k8s.objects.settings import service_settings
from worldstack.k8s.objects.variables import Variables
from worldstack.k8s.objects.volumes import Volumes
from worldstack.k8s.objects.workloads import game_labels
from worldstack.keeper.formats.backups import DATABASE, GAME, volume_part
from worldstack.keeper.formats.paths import DUMP_ERROR, SCRATCH, VOLUME
from worldstack.merging import merge
from worldstack.names import dns_label
from worldstack.options.backups import BackupSource
from worldstack.options.game import ManifestOptions
from worldstack.options.pods import NOBODY, PodOptions
from worldstack.options.postgres import USER
from worldstack.options.workloads import ShardOptions
from worldstack.world import POSTGRES_PORT, Service, World

BACKUP_COMPONENT, DRILL_COMPONENT = "backup", "backup-drill"

_MAX_NAME = 52
# It never fails, since a database that is away must not cost the worlds their backup. One with no row gives no dump.
_DUMP = f"""cd {SCRATCH}; exec 2>{DUMP_ERROR}
tables=$(psql --dbname="$DSN" -Atc "select count(*) from pg_tables where schemaname !~ '^(pg_|information_schema)'
  and pg_relation_size(format('%I.%I', schemaname, tablename)) > 0") &&
  [ "$tables" != 0 ] && pg_dump --dbname="$DSN" --format=custom --compress=0 --file=part && mv part {DATABASE}
true"""


def cron_job_name(world: World, name: str) -> str:
    return dns_label(f"{world.project}-{name}", _MAX_NAME)


def job_manifests(world: World, settings: Mapping[str, ShardOptions], options: ManifestOptions) -> list[Manifest]:
    """`settings` are each instance's."""
    if not options.has_keeper:
        return []
    running = [name for name in settings if name not in options.stopped]
    jobs, source = _Jobs(world, next(iter(settings.values())), options, not running), backup_source(world, options)
    checkpoints = options.snapshots.checkpoints
    variables: Variables = {"WORLDSTACK_STALE_AFTER": str(checkpoints.stale_after)}
    volumes = [each for each in world.services if source and backs_up_files(each, source)]
    if source:
        expected = [GAME, *(volume_part(each.id) for each in volumes if jobs.runs(each))]
        variables["WORLDSTACK_BACKUP_PARTS"] = " ".join(expected)
        variables["WORLDSTACK_BACKUP_LATE_AFTER"] = str(source.backups.late_after)
    pod = jobs.pod("checkpoints", ["checkpoint", *running], variables, Volumes())
    checkpoint = jobs.cron_job("checkpoints", "checkpoints", checkpoints.schedule, pod)
    if not source:
        return [checkpoint]
    return [
        checkpoint,
        jobs.game_backup(source, list(settings)),
        *(jobs.volume_backup(source, each) for each in volumes),
        jobs.drill(source, [GAME, *(volume_part(each.id) for each in volumes)]),
    ]


@dataclass(frozen=True)
class _Jobs:
    world: World
    first: ShardOptions
    """A job reaches the store as the first instance does: by its variables, mounts and, for S3, service account."""
    options: ManifestOptions
    is_suspended: bool

    def runs(self, service: Service) -> bool:
        return service.id not in self.options.stopped and bool(service_settings(service, self.options).replicas)

    def game_backup(self, source: BackupSource, instances: Sequence[str]) -> Manifest:
        pod = self._restic_pod(BACKUP_COMPONENT, source, ["take", GAME, *instances], Volumes())
        pod["spec"]["initContainers"] += self._dump(source)
        return self.cron_job("backup", BACKUP_COMPONENT, source.backups.schedule, pod)

    def volume_backup(self, source: BackupSource, service: Service) -> Manifest:
        """On the service's node and as its user, since the volume may allow no other."""
        settings, claim = service_settings(service, self.options), service_name(self.world, service)
        volumes = Volumes().add("data", VOLUME, persistentVolumeClaim={"claimName": claim})
        volumes.mounts[0]["readOnly"] = True
        place = self.options.pods.model_copy(update={"node_selector": {}, "tolerations": settings.tolerations})
        pod = self._restic_pod(
            BACKUP_COMPONENT, source, ["take", volume_part(service.id)], volumes, place, settings.user
        )
        pod["spec"]["affinity"] = on_the_node_of({PROJECT_LABEL: self.world.project, SERVICE_LABEL: service.id})
        job = self.cron_job(f"backup-{volume_part(service.id)}", BACKUP_COMPONENT, source.backups.schedule, pod)
        return merge(job, {"spec": {"suspend": self.is_suspended or not self.runs(service)}})

    def drill(self, source: BackupSource, parts: Sequence[str]) -> Manifest:
        pod = self._restic_pod(DRILL_COMPONENT, source, ["drill", *parts], Volumes())
        return self.cron_job("backup-drill", DRILL_COMPONENT, source.backups.drill_schedule, pod)

    def cron_job(self, name: str, component: str, schedule: str, pod: Manifest) -> Manifest:
        name, options = cron_job_name(self.world, name), self.options
        return {
            "apiVersion": "batch/v1",
            "kind": "CronJob",
            "metadata": metadata(name, options.namespace, self._labels(component), options.pods.annotations),
            "spec": {
                "schedule": schedule,
                "suspend": self.is_suspended,
                # A run on a lost node never ends, and Forbid would wait for it. The runs keep in step themselves.
                "concurrencyPolicy": "Allow",
                "successfulJobsHistoryLimit": 1,
                "failedJobsHistoryLimit": 3,
                # A retry would page twice.
                "jobTemplate": {"spec": {"backoffLimit": 0, "activeDeadlineSeconds": 3600, "template": pod}},
            },
        }

    def pod(
        self,
        component: str,
        arguments: Sequence[str],
        variables: Variables,
        volumes: Volumes,
        place: PodOptions | None = None,
        user: int = NOBODY,
    ) -> Manifest:
        snapshots = self.options.snapshots
        webhook = present(WORLDSTACK_WEBHOOK=snapshots.checkpoints.webhook)
        variables = {**store_variables(self.world, self.first, self.options), **variables, **webhook}
        add_scratch(
            add_code(volumes.add_nats_files(self.options).add_secrets(self.first.mounts), code_name(self.world))
        )
        identity = {"service_account": self.first.service_account} if snapshots.storage == "s3" else {}
        return pod_template(
            (place or self.options.pods).model_copy(update=identity),
            self._labels(component),
            [keeper_container(component, snapshots.keeper_image, arguments, variables, volumeMounts=volumes.mounts)],
            user=user,
            annotations=revisions(variables),
            restartPolicy="Never",
            terminationGracePeriodSeconds=1,
            volumes=volumes.volumes,
        )

    def _restic_pod(
        self,
        component: str,
        source: BackupSource,
        arguments: Sequence[str],
        volumes: Volumes,
        place: PodOptions | None = None,
        user: int = NOBODY,
    ) -> Manifest:
        backups, restic = source.backups, add_restic(add_identity(volumes), source)
        variables = restic_variables(source, self.options.namespace) | {
            "WORLDSTACK_STACK": backups.stack,
            "WORLDSTACK_BACKUP_KEEP": " ".join(f"--keep-{name}={count}" for name, count in backups.keep),
        }
        pod = self.pod(component, ["backups", *arguments], variables, volumes, place, user)
        pod["spec"]["containers"][0]["resources"] = backups.resources.over(RESTIC_RESOURCES)
        return merge(pod, {"spec": {"initContainers": [restic]}})

    def _dump(self, source: BackupSource) -> list[Manifest]:
        world, options, image = self.world, self.options, source.backups.database_image
        login: Variables = present(DSN=options.db_dsn)
        if world.config_db and not image:
            image = service_settings(world.config_db, options).image
            host = f"{service_name(world, world.config_db)}:{POSTGRES_PORT}"
            login = present(DSN=f"postgres://{USER}@{host}/{world.project}", PGPASSWORD=options.config_db_password)
        if not (image and login):
            return []
        return [
            container(
                "dump",
                image,
                command=["sh", "-c", literal(_DUMP)],
                env=environment(login | {"PGCONNECT_TIMEOUT": "10"}),
                resources=source.backups.resources.over(RESTIC_RESOURCES),
                volumeMounts=[SCRATCH_MOUNT],
            )
        ]

    def _labels(self, component: str) -> dict[str, str]:
        return self.options.pods.labels | game_labels(self.world, component, component)
