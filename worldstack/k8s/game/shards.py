"""A shard instance: one Deployment, of whose pods only one runs the world, and one Service."""

from collections.abc import Iterator, Mapping
from itertools import groupby

from worldstack.k8s.game.routing import SHARD_PORT, api_service, instance_routes
from worldstack.k8s.keeper import sidecar as keeper
from worldstack.k8s.keeper.gate import gate_name
from worldstack.k8s.monitoring.manifests import scrape_annotations
from worldstack.k8s.objects.common import (
    INSTANCE_LABEL,
    PROJECT_LABEL,
    RESTARTS_ANNOTATION,
    SHARD_LABEL,
    Manifest,
    present,
)
from worldstack.k8s.objects.pods import (
    container,
    disposable,
    environment,
    leaving_lost_nodes,
    never_beside,
    pod_template,
    revisions,
)
from worldstack.k8s.objects.workloads import (
    RECREATE,
    ROLLING,
    Identity,
    Variables,
    Volumes,
    deployment,
    engine_variables,
    eviction_annotations,
    game_labels,
    instance_name,
    snapshot_variables,
)
from worldstack.merging import merge
from worldstack.options.game import ManifestOptions
from worldstack.options.workloads import ShardOptions
from worldstack.validation import given
from worldstack.world import Instance, Shard, World

SHARD_CONTAINER = "shard"
_ID, _SERVICE = "\0", "\0\0"
"""Stand for the instance and its Service in the variables of a pod that several share. No real one can hold them."""
_NEVER = 10**8


def shard_manifests(world: World, settings: Mapping[str, ShardOptions], options: ManifestOptions) -> Iterator[Manifest]:
    """`settings` are each instance's. Those that are alike share all of a pod but what names them."""
    for (shard, shared), alike in groupby(world.instances, lambda each: (each.shard, settings[each.id])):
        pod = _pod(world, shard, shared, options)
        for instance in alike:
            yield from _instance_manifests(world, instance, pod, shared, options)


def _instance_manifests(
    world: World, instance: Instance, pod: Manifest, settings: ShardOptions, options: ManifestOptions
) -> list[Manifest]:
    selector = {PROJECT_LABEL: world.project, INSTANCE_LABEL: instance.id}
    labels = pod["metadata"]["labels"] | selector
    identity = Identity(instance_name(world, instance.id), options.namespace, selector, labels)
    replicas = 0 if instance.id in options.stopped else 1
    spec = pod["spec"] | {
        part: [_named(each, instance.id, identity.name) for each in pod["spec"][part]]
        for part in ("containers", "initContainers")
        if part in pod["spec"]
    }
    if not options.has_keeper:  # With one, the lease does that.
        spec["affinity"] = never_beside(selector)
    template = {"metadata": pod["metadata"] | {"labels": labels}, "spec": spec}
    hands_over = options.has_keeper and settings.second_pod
    restarts = "unnoticed" if hands_over and options.has_gate else "held" if options.has_gate else "failing"
    workload, *budget = deployment(identity, settings, template, replicas, ROLLING if hands_over else RECREATE)
    return [
        merge(workload, {"metadata": {"annotations": {RESTARTS_ANNOTATION: restarts}}}),
        *budget,
        api_service(identity, options.routing),
        *instance_routes(world, instance.id, identity, gate_name(world), options),
    ]


def _named(shared: Manifest, instance_id: str, service: str) -> Manifest:
    """The container, with the instance's id in its variables."""
    variables = [
        each | {"value": each["value"].replace(_SERVICE, service).replace(_ID, instance_id)}
        if _ID in each.get("value", "")
        else each
        for each in shared.get("env", ())
    ]
    return shared | present(env=variables)


def _pod(world: World, shard: Shard, settings: ShardOptions, options: ManifestOptions) -> Manifest:
    assert settings.image
    variables = _variables(world, shard, settings, options)
    volumes = Volumes().add("tmp", "/tmp", emptyDir={}).add_nats_files(options).add_secrets(settings.mounts)
    is_guarded = options.has_keeper
    sidecars = (
        keeper.add_keeper(volumes, world, Instance(_ID, shard), _SERVICE, settings, options) if is_guarded else []
    )
    # A pod that has handed its world over stays ready. So a second rollout deletes the new pod and not this one, and a
    # rollback does too, which brings the world back.
    unready_after = _NEVER if is_guarded and settings.second_pod else 3
    engine = container(
        SHARD_CONTAINER,
        settings.image,
        command=keeper.guarded_command(settings.entrypoint) if is_guarded else None,
        env=environment(variables),
        ports=[{"name": "api", "containerPort": SHARD_PORT}],
        resources=given(settings.resources),
        volumeMounts=volumes.mounts,
        startupProbe=keeper.STARTUP_PROBE if is_guarded else None,
        # There is no liveness probe: an open port proves little, and a kill loses the ticks since the last save.
        readinessProbe={"tcpSocket": {"port": SHARD_PORT}, "periodSeconds": 1, "failureThreshold": unready_after},
    )
    return pod_template(
        leaving_lost_nodes(settings) if is_guarded else settings,
        game_labels(world, "shard", shard.id) | {SHARD_LABEL: shard.id},
        [engine],
        annotations=disposable(volumes.volumes)
        | eviction_annotations(settings)
        | scrape_annotations(options)
        | revisions(variables),
        initContainers=sidecars,
        terminationGracePeriodSeconds=settings.grace_period,
        volumes=volumes.volumes,
    )


def _variables(world: World, shard: Shard, settings: ShardOptions, options: ManifestOptions) -> Variables:
    """The union of what the engine's generations read. Each ignores the others' variables."""
    optional = present(
        CARDINAL_ARGUS_AUTH_URL=options.argus_auth_url,
        CARDINAL_ARGUS_AUTH_GAME_ID=options.argus_auth_url and f"{world.organization}/{world.project}",
        CARDINAL_TICK_RATE=str(shard.tick_rate or ""),
        CARDINAL_MODE=shard.mode,
        DB_DSN=options.db_dsn,
    )
    return {
        **engine_variables(world, _ID, options),
        "CARDINAL_AUTH_MODE": options.auth_mode.upper(),
        "CARDINAL_DEBUG": str(options.debug).lower(),
        **snapshot_variables(options.snapshots),
        **optional,
        "LOG_LEVEL": settings.log_level or shard.log_level,
        **_tracing_variables(shard, options),
        **settings.env,
    }


def _tracing_variables(shard: Shard, options: ManifestOptions) -> Variables:
    if not options.otel_endpoint:
        # Unset, the endpoint has a default in every generation. Empty turns later ones off; v0.16 needs the rate too.
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": "", "OTEL_TRACE_SAMPLE_RATE": "0"}
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": options.otel_endpoint,
        "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": options.otel_endpoint,  # The only switch for later engines' metrics.
        "OTEL_EXPORTER_OTLP_INSECURE": "true",
        "OTEL_TRACE_SAMPLE_RATE": "1" if options.debug else "0.01",  # Later engines make a trace of every tick.
        "OTEL_RESOURCE_ATTRIBUTES": f"shard.id={shard.id},service.instance.id={_ID}",
    }
