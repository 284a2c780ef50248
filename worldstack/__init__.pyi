from .errors import WorldstackError, WorldstackWarning
from .inputs.transforms import StackInfo
from .k8s.game.manifests import manifests, urls
from .k8s.helpers.namespace import namespace_manifest
from .k8s.helpers.nats import nats_manifests
from .k8s.helpers.otel import otel_collector_manifests
from .k8s.helpers.postgres import postgres_manifests
from .options.game import ManifestOptions
from .options.nats import NatsOptions
from .options.network import Callers
from .options.otel import OtelCollectorOptions
from .options.pods import PodOptions, Resources
from .options.postgres import PostgresOptions
from .options.routing import Routing
from .options.snapshots import Snapshots
from .options.values import SecretRef
from .options.workloads import InstanceOptions, ServiceOptions, ShardOptions
from .world import World, load_world

__version__: str

__all__ = [
    "Callers",
    "InstanceOptions",
    "ManifestOptions",
    "NatsOptions",
    "OtelCollectorOptions",
    "PodOptions",
    "PostgresOptions",
    "Resources",
    "Routing",
    "SecretRef",
    "ServiceOptions",
    "ShardOptions",
    "Snapshots",
    "StackInfo",
    "World",
    "WorldstackError",
    "WorldstackWarning",
    "load_world",
    "manifests",
    "namespace_manifest",
    "nats_manifests",
    "otel_collector_manifests",
    "postgres_manifests",
    "urls",
]
