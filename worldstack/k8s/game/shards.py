"""A shard instance: one Deployment, of whose pods only one runs the world, and one Service."""

from collections.abc import Iterator, Mapping
from itertools import groupby

from worldstack.k8s.game.routing import SHARD_PORT, api_service, instance_routes
from worldstack.k8s.game.shard_variables import TRACE_ATTRIBUTES, shard_variables
from worldstack.k8s.game.sleep import as_sleeper, sleepers
from worldstack.k8s.keeper import sidecar as keeper
from worldstack.k8s.keeper.gate import gate_name
from worldstack.k8s.monitoring.manifests import scrape_annotations
from worldstack.k8s.objects.common import (
    INSTANCE_LABEL,
    PROJECT_LABEL,
    RELEASE_ANNOTATION,
    RESTARTS_ANNOTATION,
    SHARD_LABEL,
    Manifest,
)
from worldstack.k8s.objects.pods import (
    container,
    environment,
    evictable_volumes,
    leaving_lost_nodes,
    never_beside,
    pod_template,
    revisions,
)
from worldstack.k8s.objects.variables import INSTANCE_VARIABLE
from worldstack.k8s.objects.volumes import Volumes
from worldstack.k8s.objects.workloads import (
    RECREATE,
    ROLLING,
    Identity,
    deployment,
    eviction_annotations,
    game_labels,
    instance_name,
)
from worldstack.merging import merge
from worldstack.options.game import ManifestOptions
from worldstack.options.workloads import ShardOptions
from worldstack.validation import given
from worldstack.world import Instance, Shard, World

SHARD_CONTAINER = "shard"
_NEVER = 10**8
_DEFAULT_PROGRESS_DEADLINE = 600


def shard_manifests(
    world: World, settings: Mapping[str, ShardOptions], options: ManifestOptions, releases: Mapping[str, str]
) -> Iterator[Manifest]:
    """`settings` are each instance's. `releases` names the release of each instance that is rehearsed.

    The pod is built once for the instances of a pool that have the same settings, which makes a large render far
    quicker. Each instance then fills in the few labels and variables that name it.
    """
    soaks = keeper.soak_seconds(world, settings, options)
    starts_asleep = sleepers(world, settings, options)
    for (shard, shared), instances in groupby(world.instances, lambda each: (each.shard, settings[each.id])):
        pod = _shared_pod(world, shard, shared, options)
        for instance in instances:
            workload, *others = _instance_manifests(world, instance, pod, shared, options, releases.get(instance.id))
            if instance.id in soaks:  # Its pod is not ready meanwhile, which Argo CD must not take for a failure.
                deadline = _DEFAULT_PROGRESS_DEADLINE + soaks[instance.id]
                workload = merge(workload, {"spec": {"progressDeadlineSeconds": deadline}})
            if instance.id in starts_asleep:
                workload = as_sleeper(workload, starts_asleep[instance.id])
            yield from (workload, *others)


def _instance_manifests(
    world: World,
    instance: Instance,
    shared_pod: Manifest,
    settings: ShardOptions,
    options: ManifestOptions,
    release: str | None,
) -> list[Manifest]:
    selector = {PROJECT_LABEL: world.project, INSTANCE_LABEL: instance.id}
    labels = shared_pod["metadata"]["labels"] | selector
    identity = Identity(instance_name(world, instance.id), options.namespace, selector, labels)
    pod = _own_pod(shared_pod, instance, identity, settings, options)
    replicas = 0 if instance.id in options.stopped else 1
    strategy = ROLLING if options.has_keeper and settings.second_pod else RECREATE
    workload, *budget = deployment(identity, settings, pod, replicas, strategy)
    annotations = {RESTARTS_ANNOTATION: _effect_of_restarts(settings, options)}
    if release:
        annotations[RELEASE_ANNOTATION] = release
    return [
        merge(workload, {"metadata": {"annotations": annotations}}),
        *budget,
        api_service(identity, options.routing),
        *instance_routes(world, instance.id, identity, gate_name(world), options),
    ]


def _effect_of_restarts(settings: ShardOptions, options: ManifestOptions) -> str:
    if not options.has_gate:
        return "failing"
    return "unnoticed" if settings.second_pod else "held"


def _own_pod(
    shared: Manifest, instance: Instance, identity: Identity, settings: ShardOptions, options: ManifestOptions
) -> Manifest:
    spec = dict(shared["spec"])
    (engine,) = spec["containers"]
    values = {INSTANCE_VARIABLE: instance.id}
    if TRACE_ATTRIBUTES not in settings.env:
        values[TRACE_ATTRIBUTES] = f"shard.id={instance.shard.id},service.instance.id={instance.id}"
    spec["containers"] = [_with_values(engine, values)]
    if options.has_keeper:
        *others, sidecar = spec["initContainers"]
        values = {INSTANCE_VARIABLE: instance.id, keeper.SERVICE_VARIABLE: identity.name}
        spec["initContainers"] = [*others, _with_values(sidecar, values)]
    else:  # There is no lease to keep the world to one writer.
        spec["affinity"] = never_beside(identity.selector)
    return {"metadata": shared["metadata"] | {"labels": identity.labels}, "spec": spec}


def _with_values(shared: Manifest, values: Mapping[str, str]) -> Manifest:
    """A copy of a container, in which those of its variables that are named here have these values."""
    variables = []
    for variable in shared["env"]:
        name = variable["name"]
        variables.append({"name": name, "value": values[name]} if name in values else variable)
    return shared | {"env": variables}


def _shared_pod(world: World, shard: Shard, settings: ShardOptions, options: ManifestOptions) -> Manifest:
    """The variables that name an instance are left empty."""
    assert settings.image
    variables = shard_variables(world, shard, settings, options)
    volumes = Volumes().add("tmp", "/tmp", emptyDir={}).add_nats_files(options).add_secrets(settings.mounts)
    has_keeper = options.has_keeper
    sidecars = keeper.add_keeper(volumes, world, shard, settings, options) if has_keeper else []
    # A pod that has handed its world over stays ready. So a second rollout deletes the new pod and not this one, and a
    # rollback does too, which brings the world back.
    unready_after = _NEVER if has_keeper and settings.second_pod else 3
    engine = container(
        SHARD_CONTAINER,
        settings.image,
        command=keeper.guarded_command(settings.entrypoint) if has_keeper else None,
        env=environment(variables),
        ports=[{"name": "api", "containerPort": SHARD_PORT}],
        resources=given(settings.resources),
        volumeMounts=volumes.mounts,
        startupProbe=keeper.STARTUP_PROBE if has_keeper else None,
        # There is no liveness probe: an open port proves little, and a kill loses the ticks since the last save.
        readinessProbe={"tcpSocket": {"port": SHARD_PORT}, "periodSeconds": 1, "failureThreshold": unready_after},
    )
    annotations = {
        **evictable_volumes(volumes.volumes),
        **eviction_annotations(settings),
        **scrape_annotations(options),
        **revisions(variables),
    }
    return pod_template(
        leaving_lost_nodes(settings) if has_keeper else settings,
        game_labels(world, "shard", shard.id) | {SHARD_LABEL: shard.id},
        [engine],
        annotations=annotations,
        initContainers=sidecars,
        terminationGracePeriodSeconds=settings.grace_period,
        volumes=volumes.volumes,
    )
