"""World Engine games on Kubernetes. These names need no cluster; the Pulumi ones are in `worldstack.components`."""

from worldstack.errors import WorldstackError, WorldstackWarning
from worldstack.inputs.transforms import StackInfo
from worldstack.k8s.game import manifests, urls
from worldstack.k8s.namespace import namespace_manifest
from worldstack.k8s.nats import NatsOptions, nats_manifests
from worldstack.k8s.network import Callers
from worldstack.k8s.options import InstanceOptions, ManifestOptions, ServiceOptions, ShardOptions, Snapshots
from worldstack.k8s.otel import OtelCollectorOptions, otel_collector_manifests
from worldstack.k8s.pods import PodOptions, Resources
from worldstack.k8s.postgres import PostgresOptions, postgres_manifests
from worldstack.k8s.routing_options import Routing
from worldstack.k8s.values import SecretRef
from worldstack.world import World, load_world

__version__ = "0.1.0"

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
