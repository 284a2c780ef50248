"""The variables of a shard's engine."""

import json

from worldstack.k8s.objects.common import present
from worldstack.k8s.objects.pods import environment
from worldstack.k8s.objects.variables import Variables, engine_variables, snapshot_variables
from worldstack.names import digest
from worldstack.options.game import ManifestOptions
from worldstack.options.workloads import ShardOptions
from worldstack.placeholders import without_placeholders
from worldstack.world import Shard, World

TRACE_ATTRIBUTES = "OTEL_RESOURCE_ATTRIBUTES"
# Unset, the endpoint has a default in every generation. Empty turns later ones off; v0.16 needs the rate too.
NO_TRACING: Variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": "", "OTEL_TRACE_SAMPLE_RATE": "0"}


def shard_variables(world: World, shard: Shard, settings: ShardOptions, options: ManifestOptions) -> Variables:
    """The union of what the engine's generations read. Each ignores the others' variables."""
    optional = present(
        CARDINAL_ARGUS_AUTH_URL=options.argus_auth_url,
        CARDINAL_ARGUS_AUTH_GAME_ID=options.argus_auth_url and f"{world.organization}/{world.project}",
        CARDINAL_TICK_RATE=str(shard.tick_rate or ""),
        CARDINAL_MODE=shard.mode,
        DB_DSN=options.db_dsn,
    )
    return {
        **engine_variables(world, "", options),
        "CARDINAL_AUTH_MODE": options.auth_mode.upper(),
        "CARDINAL_DEBUG": str(options.debug).lower(),
        **snapshot_variables(options.snapshots),
        **optional,
        "LOG_LEVEL": settings.log_level or shard.log_level,
        **_tracing_variables(options),
        **settings.env,
    }


def engine_digest(settings: ShardOptions, variables: Variables) -> str:
    """Of an engine's command and variables. With its image, they make a build.

    It is in the pod, so it must change only when the pod does. A placeholder's name may change by itself.
    """
    return digest(without_placeholders(json.dumps([settings.entrypoint, environment(variables)])))


def _tracing_variables(options: ManifestOptions) -> Variables:
    if not options.otel_endpoint:
        return NO_TRACING
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": options.otel_endpoint,
        "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": options.otel_endpoint,  # The only switch for later engines' metrics.
        "OTEL_EXPORTER_OTLP_INSECURE": "true",
        "OTEL_TRACE_SAMPLE_RATE": "1" if options.debug else "0.01",  # Later engines make a trace of every tick.
        TRACE_ATTRIBUTES: "",
    }
