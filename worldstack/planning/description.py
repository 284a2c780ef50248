"""What a stack says of itself in the cluster, for cost and policy tools, and for `diff`."""

import json
from unicodedata import normalize

from worldstack.inputs.sources import Sources
from worldstack.k8s.helpers.namespace import namespace_manifest
from worldstack.k8s.objects.common import Manifest, config_map, metadata, present
from worldstack.merging import merge
from worldstack.names import MAX_LABEL, dns_label, sanitise
from worldstack.world import World

PREFIX = "worldstack.dev/"
SCOPES_ANNOTATION = f"{PREFIX}data-scopes"


def described_namespace(sources: Sources, name: str) -> Manifest:
    """Labels can be selected by, but hold little. Annotations have the text as it was written."""
    config, scopes = sources.config, sorted(set(sources.settings.data_scopes))
    texts = present(**{"stack-owner": config.owner, "purpose": config.purpose})
    labels = {PREFIX + key: sanitise(normalize("NFKD", text))[:MAX_LABEL].rstrip("-") for key, text in texts.items()}
    labels |= {f"data-scope.{PREFIX}{scope}": "true" for scope in scopes}
    notes = texts | present(expires=config.expires and config.expires.isoformat())
    annotations = {PREFIX + key: text for key, text in notes.items()} | present(**{SCOPES_ANNOTATION: ",".join(scopes)})
    namespace = namespace_manifest(name, sources.settings.pods.labels | labels)
    return merge(namespace, {"metadata": {"annotations": annotations}})


def given_tag_map(world: World, namespace: str) -> Manifest:
    return config_map(metadata(dns_label(f"{world.project}-given-tag"), namespace))


def given_tag_manifests(sources: Sources, namespace: str) -> list[Manifest]:
    """A copy of what the record remembers, for the commands that do not read Pulumi's state."""
    if not (given := sources.config.tag_in_force):
        return []
    text = json.dumps(given.model_dump(), sort_keys=True)  # Pulumi gives a table back in any order.
    return [given_tag_map(sources.world, namespace) | {"data": {"given_tag": text}}]
