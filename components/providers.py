"""Pulumi's Kubernetes provider, and a client of our own that reaches the same cluster."""

from functools import cache
from importlib.metadata import version
from typing import Any

import pulumi

from worldstack.cluster.api.client import Cluster
from worldstack.components.inputs import then

PROVIDER_VERSION = version("pulumi-kubernetes")

connect = cache(Cluster)


def stack_provider(context: str, *, server_side: bool = True) -> pulumi.ProviderResource:
    """Not the SDK's class, which copies $KUBECONFIG and other variables of this machine into the state."""
    settings = {
        "context": context,
        # A constant, so that no change to a kubeconfig replaces anything. The program itself checks the cluster.
        "clusterIdentifier": "worldstack",
        "enableServerSideApply": str(server_side).lower(),
        "enableConfigMapMutable": "true",
        "enableSecretMutable": "true",
        # It has no effect before provider 4.29, but is in every stack's state.
        "upsertExistingObjects": "true",
    }
    name = "server-side" if server_side else "client-side"
    return pulumi.ProviderResource("kubernetes", name, settings, pulumi.ResourceOptions(version=PROVIDER_VERSION))


def cluster_of(provider: pulumi.ProviderResource | None) -> pulumi.Output[Cluster]:
    config = pulumi.Config("kubernetes")
    settings: list[Any] = [
        getattr(provider, key, None) if provider else config.get(key) for key in ("context", "kubeconfig", "cluster")
    ]
    # In a preview, a key that was not set looks unknown. This one rarely is, and must not stop every check.
    settings[-1] = pulumi.Output.from_input(settings[-1]).future()
    cluster = pulumi.Output.all(*settings).apply(lambda values: connect(*values))
    # Through the future, to shed the dependency on the provider. A preview and an update use the cluster in different
    # places, and Pulumi would serialise the whole state once for each resource whose dependencies differed.
    return then(cluster.future(), lambda known: known or pulumi.UNKNOWN)
