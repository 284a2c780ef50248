"""Which releases are rehearsed, and with which variables."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby

from worldstack.k8s.game.shard_variables import NO_TRACING, engine_digest, shard_variables
from worldstack.k8s.keeper.sidecar import REACHES_A_STORE
from worldstack.k8s.objects.pods import environment, revisions
from worldstack.k8s.objects.variables import Variables
from worldstack.keeper.formats.rehearsal import NATS_PORT
from worldstack.names import digest
from worldstack.options.game import ManifestOptions
from worldstack.options.workloads import ShardOptions
from worldstack.world import POSTGRES_PORT, Shard, World

REHEARSAL_VARIABLES: Variables = {"WORLDSTACK_REHEARSAL": "true"}
PRIVATE_DSN = f"postgres://postgres@127.0.0.1:{POSTGRES_PORT}/postgres?sslmode=disable"

_LEADS_OUT_OF_THE_POD = re.compile(r"DB_DSN|SENTRY_DSN|POSTHOG_API_KEY|OTEL_\w+|CARDINAL_SNAPSHOT_STORAGE_\w+")
_IN_A_REHEARSAL: Variables = {
    **REHEARSAL_VARIABLES,
    **NO_TRACING,
    "NATS_URL": f"nats://127.0.0.1:{NATS_PORT}",
    "CARDINAL_SNAPSHOT_STORAGE_TYPE": "JETSTREAM",
    "CARDINAL_AUTH_MODE": "DEV",
    "CARDINAL_DEBUG": "true",
}


@dataclass(frozen=True)
class RehearsedRelease:
    """The instances of one shard that run the same image, command and variables."""

    shard: Shard
    settings: ShardOptions
    variables: Variables
    variables_digest: str
    engine_digest: str
    instances: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        # The image is not in the digest, since it may be a placeholder for one that only Pulumi knows.
        return f"{self.settings.image} {self.variables_digest}"


def rehearsed_releases(
    world: World, settings: Mapping[str, ShardOptions], options: ManifestOptions
) -> list[RehearsedRelease]:
    """A stopped instance is rehearsed when it starts. One with a seeded image runs what another writer chooses."""
    if not options.has_rehearsal:
        return []
    stopped = set(options.stopped)
    releases: dict[tuple[str, str], RehearsedRelease] = {}
    for (shard, shared), instances in groupby(world.instances, lambda each: (each.shard, settings[each.id])):
        running = [each.id for each in instances if each.id not in stopped]
        if not running or "image" in shared.seed:
            continue
        real = shard_variables(world, shard, shared, options)
        variables = _engine_variables(real, options)
        content = [shared.entrypoint, environment(real), revisions(real), environment(variables)]
        release = RehearsedRelease(shard, shared, variables, digest(json.dumps(content)), engine_digest(shared, real))
        releases.setdefault((shard.id, release.name), release).instances.extend(running)
    return list(releases.values())


def _engine_variables(real: Variables, options: ManifestOptions) -> Variables:
    variables = {}
    for name, value in real.items():
        if not (REACHES_A_STORE.fullmatch(name) or _LEADS_OUT_OF_THE_POD.fullmatch(name)):
            variables[name] = value
    if options.rehearsal.copied_database:
        variables["DB_DSN"] = PRIVATE_DSN
    return variables | options.rehearsal.env | _IN_A_REHEARSAL
