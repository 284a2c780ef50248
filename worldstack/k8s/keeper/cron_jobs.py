"""The CronJobs: checkpoints, backups and the drill."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from worldstack.k8s.game.services import backs_up_files, service_name
from worldstack.k8s.game.sleep import sleepers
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
from worldstack.k8s.objects.pods import (
    container,
    environment,
    literal,
    on_the_node_of,
    pod_template,
    revisions,
    sharing_claim,
)
from worldstack.k8s.objects.settings import service_settings
from worldstack.k8s.objects.variables import Variables
from worldstack.k8s.objects.volumes import Volumes
from worldstack.k8s.objects.workloads import game_labels
from worldstack.keeper.formats.backups import DATABASE, GAME, volume_part
from worldstack.keeper.formats.paths import DUMP_ERROR, SCRATCH, VOLUME
from worldstack.names import dns_label
from worldstack.options.backups import BackupSource
from worldstack.options.game import ManifestOptions
from worldstack.options.pods import NOBODY, PodOptions
from worldstack.options.postgres import USER
from worldstack.options.workloads import ShardOptions
from worldstack.world import POSTGRES_PORT, Service, World

CHECKPOINTS_COMPONENT = "checkpoints"
BACKUP_COMPONENT = "backup"
DRILL_COMPONENT = "backup-drill"

_MAX_NAME = 52
"""Kubernetes adds 11 characters to a CronJob's name for each of its Jobs."""
_TAKE = "take"
# This never fails, since a database that is away must not cost the worlds their backup.
# A database with no row gives no dump.
# Some clusters admit a new pod through their NetworkPolicies only seconds after it has started.
_DUMP = f"""cd {SCRATCH}; exec 2>{DUMP_ERROR}
for try in $(seq 15); do pg_isready --dbname="$DSN" --timeout=1 >/dev/null && break; sleep 2; done
tables=$(psql --dbname="$DSN" -Atc "select count(*) from pg_tables where schemaname !~ '^(pg_|information_schema)'
  and pg_relation_size(format('%I.%I', schemaname, tablename)) > 0") &&
  [ "$tables" != 0 ] && pg_dump --dbname="$DSN" --format=custom --compress=0 --file=part && mv part {DATABASE}
true"""


def cron_job_name(world: World, name: str) -> str:
    return dns_label(f"{world.project}-{name}", _MAX_NAME)


def backed_up_part(cron_job: Manifest) -> str:
    """Read which repository a backup CronJob writes to: the game's, or a volume's."""
    command: list[str] = cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]["command"]
    return command[command.index(_TAKE) + 1]


def job_manifests(world: World, settings: Mapping[str, ShardOptions], options: ManifestOptions) -> list[Manifest]:
    """`settings` are each instance's."""
    if not options.has_keeper:
        return []
    running = [name for name in settings if name not in options.stopped]
    builder = _CronJobBuilder(world, next(iter(settings.values())), options, is_suspended=not running)
    asleep = present(WORLDSTACK_SLEEPERS=" ".join(sleepers(world, settings, options)))
    source = backup_source(world, options)
    if not source:
        return [builder.checkpoints(running, asleep)]
    services = [each for each in world.services if backs_up_files(each, source)]
    return [
        builder.checkpoints(running, asleep | builder.expected_backups(source, services)),
        builder.game_backup(source, list(settings)),
        *(builder.volume_backup(source, each) for each in services),
        builder.drill(source, services),
    ]


@dataclass(frozen=True)
class _CronJobBuilder:
    world: World
    first_instance: ShardOptions
    """A job reaches the store as this instance does: by its variables, its mounts and, for S3, its service account."""
    options: ManifestOptions
    is_suspended: bool

    def checkpoints(self, instances: Sequence[str], more_variables: Variables) -> Manifest:
        settings = self.options.snapshots.checkpoints
        variables = {"WORLDSTACK_STALE_AFTER": str(settings.stale_after), **more_variables}
        pod = self._pod(CHECKPOINTS_COMPONENT, ["checkpoint", *instances], variables, Volumes())
        return self._cron_job(CHECKPOINTS_COMPONENT, CHECKPOINTS_COMPONENT, settings.schedule, pod)

    def expected_backups(self, source: BackupSource, services: Sequence[Service]) -> Variables:
        """Tell the checkpoints' job which backups to page for if they are late."""
        volumes = [volume_part(each.id) for each in services if self._runs(each)]
        return {
            "WORLDSTACK_BACKUP_PARTS": " ".join([GAME, *volumes]),
            "WORLDSTACK_BACKUP_LATE_AFTER": str(source.backups.late_seconds),
        }

    def game_backup(self, source: BackupSource, instances: Sequence[str]) -> Manifest:
        pod = self._restic_pod(BACKUP_COMPONENT, source, [_TAKE, GAME, *instances], Volumes())
        if dump := self._dump_container(source):
            pod["spec"]["initContainers"].append(dump)
        return self._cron_job(BACKUP_COMPONENT, BACKUP_COMPONENT, source.backups.schedule, pod)

    def volume_backup(self, source: BackupSource, service: Service) -> Manifest:
        """It runs on the service's node and as its user, since the volume may allow no other."""
        settings = service_settings(service, self.options)
        part = volume_part(service.id)
        claim = service_name(self.world, service)
        volumes = Volumes().add("data", VOLUME, persistentVolumeClaim={"claimName": claim})
        volumes.mounts[0]["readOnly"] = True
        placement = self.options.pods.model_copy(update={"node_selector": {}, "tolerations": settings.tolerations})
        pod = self._restic_pod(BACKUP_COMPONENT, source, [_TAKE, part], volumes, placement, settings.user)
        pod = sharing_claim(pod, claim)
        pod["spec"]["affinity"] = on_the_node_of({PROJECT_LABEL: self.world.project, SERVICE_LABEL: service.id})
        cron_job = self._cron_job(f"backup-{part}", BACKUP_COMPONENT, source.backups.schedule, pod)
        if not self._runs(service):
            cron_job["spec"]["suspend"] = True
        return cron_job

    def drill(self, source: BackupSource, services: Sequence[Service]) -> Manifest:
        volumes = [volume_part(each.id) for each in services]
        pod = self._restic_pod(DRILL_COMPONENT, source, ["drill", GAME, *volumes], Volumes())
        return self._cron_job(DRILL_COMPONENT, DRILL_COMPONENT, source.backups.drill_schedule, pod)

    def _runs(self, service: Service) -> bool:
        return service.id not in self.options.stopped and bool(service_settings(service, self.options).replicas)

    def _cron_job(self, name: str, component: str, schedule: str, pod: Manifest) -> Manifest:
        return {
            "apiVersion": "batch/v1",
            "kind": "CronJob",
            "metadata": metadata(
                cron_job_name(self.world, name),
                self.options.namespace,
                self._labels(component),
                self.options.pods.annotations,
            ),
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

    def _pod(
        self,
        component: str,
        arguments: Sequence[str],
        own_variables: Variables,
        volumes: Volumes,
        placement: PodOptions | None = None,
        user: int = NOBODY,
    ) -> Manifest:
        snapshots = self.options.snapshots
        variables = {
            **store_variables(self.world, self.first_instance, self.options),
            **own_variables,
            **present(WORLDSTACK_WEBHOOK=snapshots.checkpoints.webhook),
        }
        volumes.add_nats_files(self.options)
        volumes.add_secrets(self.first_instance.mounts)
        add_code(volumes, code_name(self.world))
        add_scratch(volumes)
        placement = placement or self.options.pods
        if snapshots.storage == "s3":
            placement = placement.model_copy(update={"service_account": self.first_instance.service_account})
        main = keeper_container(
            component, snapshots.keeper_image, snapshots.resources, arguments, variables, volumeMounts=volumes.mounts
        )
        return pod_template(
            placement,
            self._labels(component),
            [main],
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
        placement: PodOptions | None = None,
        user: int = NOBODY,
    ) -> Manifest:
        backups = source.backups
        add_identity(volumes)
        copy_restic = add_restic(volumes, source)
        variables = restic_variables(source, self.options.namespace) | {
            "WORLDSTACK_STACK": backups.stack,
            "WORLDSTACK_BACKUP_KEEP": " ".join(backups.keep.flags),
        }
        pod = self._pod(component, ["backups", *arguments], variables, volumes, placement, user)
        (main,) = pod["spec"]["containers"]
        main["resources"] = backups.resources.over(main["resources"])
        if backups.service_account:
            pod["spec"]["serviceAccountName"] = backups.service_account
        pod["spec"]["initContainers"] = [copy_restic]
        return pod

    def _dump_container(self, source: BackupSource) -> Manifest | None:
        """Build the init container that dumps the stack's own database, if it has one."""
        login: Variables
        if source.backups.database_image:
            image: str | None = source.backups.database_image
            login = present(DSN=self.options.db_dsn)
        elif service := self.world.config_db:
            image = service_settings(service, self.options).image
            host = f"{service_name(self.world, service)}:{POSTGRES_PORT}"
            dsn = f"postgres://{USER}@{host}/{self.world.project}"
            login = present(DSN=dsn, PGPASSWORD=self.options.config_db_password)
        else:
            return None
        if not (image and login):
            return None
        return container(
            "dump",
            image,
            command=["sh", "-c", literal(_DUMP)],
            env=environment(login | {"PGCONNECT_TIMEOUT": "10"}),
            resources=source.backups.resources.over(source.keeper_resources.over(RESTIC_RESOURCES)),
            volumeMounts=[SCRATCH_MOUNT],
        )

    def _labels(self, component: str) -> dict[str, str]:
        return self.options.pods.labels | game_labels(self.world, component, component)
