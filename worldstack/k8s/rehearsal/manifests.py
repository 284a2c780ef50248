"""A Job for each release that is rehearsed. Its pod asks for no more than the shard's own."""

import json
from collections.abc import Sequence

from worldstack.k8s.keeper.pods import (
    LENDS_ITS_SHELL,
    RESOURCES,
    SCRATCH_MOUNT,
    add_code,
    add_identity,
    add_restic,
    add_scratch,
    add_tools,
    backup_source,
    code_name,
    keeper_container,
    restic_variables,
)
from worldstack.k8s.keeper.sidecar import store_variables
from worldstack.k8s.objects.common import (
    COMPONENT_LABEL,
    NAMED_BY_CONTENT,
    PROJECT_LABEL,
    RELEASE_ANNOTATION,
    Manifest,
    metadata,
)
from worldstack.k8s.objects.jobs import REHEARSAL_COMPONENT
from worldstack.k8s.objects.pods import container, pod_template
from worldstack.k8s.objects.volumes import Volumes
from worldstack.k8s.objects.workloads import IMAGE_VARIABLE, game_labels
from worldstack.k8s.rehearsal.releases import RehearsedRelease
from worldstack.k8s.rehearsal.runners import runner_containers
from worldstack.keeper.formats.rehearsal import NATS_SERVER, SETTINGS_VARIABLE, RehearsalSettings
from worldstack.names import digest, dns_label
from worldstack.options.game import ManifestOptions
from worldstack.world import World

REHEARSE = "rehearse"
"""The keeper's command. The instances follow it."""


def rehearsal_manifests(world: World, releases: Sequence[RehearsedRelease], options: ManifestOptions) -> list[Manifest]:
    if not options.has_rehearsal:
        return []
    return [_network_policy(world, options), *(_job(world, each, options) for each in releases)]


def _network_policy(world: World, options: ManifestOptions) -> Manifest:
    """The engine serves its debug service on every address, and that gives out the world. So nobody is let in."""
    selector = {PROJECT_LABEL: world.project, COMPONENT_LABEL: REHEARSAL_COMPONENT}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": metadata(dns_label(f"{world.project}-rehearsals"), options.namespace, selector),
        "spec": {"podSelector": {"matchLabels": selector}, "policyTypes": ["Ingress"]},
    }


def _job(world: World, release: RehearsedRelease, options: ManifestOptions) -> Manifest:
    """It is named by its content, since a Job cannot be changed."""
    labels = game_labels(world, REHEARSAL_COMPONENT, release.shard.id)
    spec = {
        "backoffLimit": 0,
        "activeDeadlineSeconds": options.rehearsal.timeout,
        "template": _pod(world, release, labels, options),
    }
    stem = dns_label(f"{world.project}-rehearsal-{release.shard.id}", 40)
    name = f"{stem}-{digest(json.dumps(spec))}"
    annotations = release.settings.annotations | NAMED_BY_CONTENT | {RELEASE_ANNOTATION: release.name}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata(name, options.namespace, release.settings.labels | labels, annotations),
        "spec": spec,
    }


def _pod(world: World, release: RehearsedRelease, labels: dict[str, str], options: ManifestOptions) -> Manifest:
    """Only its first container can reach the store, and that runs none of the game's code."""
    settings = release.settings
    volumes = Volumes().add_nats_files(options).add_secrets(settings.mounts)
    add_code(volumes, code_name(world))
    add_tools(add_scratch(add_identity(volumes)))
    runners = runner_containers(world, release, options, volumes)

    variables = store_variables(world, settings, options) | {
        IMAGE_VARIABLE: str(settings.image),
        SETTINGS_VARIABLE: _settings(release, runners, options).to_json(),
    }
    copy_nats = ["cp", "/usr/local/bin/nats-server", NATS_SERVER]
    resources = options.snapshots.resources.over(RESOURCES)
    copiers = [
        container(
            "nats", options.rehearsal.nats_image, command=copy_nats, resources=resources, volumeMounts=[SCRATCH_MOUNT]
        )
    ]
    if source := backup_source(world, options):
        copiers.append(add_restic(volumes, source))
        variables |= restic_variables(source, options.namespace)
    main = keeper_container(
        REHEARSAL_COMPONENT,
        options.snapshots.keeper_image,
        options.snapshots.resources,
        [REHEARSE, *release.instances],
        variables,
        volumeMounts=volumes.mounts,
        lifecycle=LENDS_ITS_SHELL,
    )
    main["resources"] = options.rehearsal.resources.over(main["resources"])
    return pod_template(
        settings,
        labels,
        [main, *runners],
        initContainers=copiers,
        restartPolicy="Never",
        terminationGracePeriodSeconds=1,
        volumes=volumes.volumes,
    )


def _settings(release: RehearsedRelease, runners: list[Manifest], options: ManifestOptions) -> RehearsalSettings:
    rehearsal = options.rehearsal
    check = rehearsal.checks.get(release.shard.id)
    return RehearsalSettings(
        shard=release.shard.id,
        variables_digest=release.variables_digest,
        engine_digest=release.engine_digest,
        boot_timeout=release.settings.boot_timeout,
        runners=[each["name"] for each in runners],
        accept=rehearsal.accept,
        short_lived=rehearsal.short_lived,
        check_timeout=check.timeout if check else 0,
        has_database=bool(options.db_dsn),
        is_on_s3=options.snapshots.storage == "s3",
    )
