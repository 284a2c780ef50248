from .errors import WorldstackError, WorldstackWarning
from .inputs.transforms import StackInfo
from .k8s.game import manifests, urls
from .k8s.namespace import namespace_manifest
from .k8s.nats import NatsOptions, nats_manifests
from .k8s.network import Callers
from .k8s.options import InstanceOptions, ManifestOptions, ServiceOptions, ShardOptions, Snapshots
from .k8s.otel import OtelCollectorOptions, otel_collector_manifests
from .k8s.pods import PodOptions, Resources
from .k8s.postgres import PostgresOptions, postgres_manifests
from .k8s.routing_options import Routing
from .k8s.values import SecretRef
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
