"""What a stack says of itself in the cluster, for cost and policy tools, and for `diff`."""

import json
from unicodedata import normalize

from worldstack.inputs.request import GivenTag
from worldstack.inputs.sources import Sources
from worldstack.k8s.helpers.namespace import namespace_manifest
from worldstack.k8s.objects.common import Manifest, config_map, metadata, present
from worldstack.merging import merge
from worldstack.names import MAX_LABEL, dns_label, sanitise

PREFIX = "worldstack.dev/"
SCOPES_ANNOTATION = f"{PREFIX}data-scopes"


def described_namespace(sources: Sources) -> Manifest:
    """Tools can select by a label, but a label holds little. So an annotation has the text as it was written."""
    labels, annotations = {}, {}
    for key, text in present(**{"stack-owner": sources.config.owner, "purpose": sources.config.purpose}).items():
        labels[PREFIX + key] = sanitise(normalize("NFKD", text))[:MAX_LABEL].rstrip("-")
        annotations[PREFIX + key] = text
    if sources.lifecycle.expires:
        annotations[f"{PREFIX}expires"] = sources.lifecycle.expires.isoformat()
    if scopes := sorted(set(sources.settings.data_scopes)):
        labels |= {f"data-scope.{PREFIX}{scope}": "true" for scope in scopes}
        annotations[SCOPES_ANNOTATION] = ",".join(scopes)
    namespace = namespace_manifest(sources.namespace, sources.settings.pods.labels | labels)
    return merge(namespace, {"metadata": {"annotations": annotations}})


def given_tag_map(sources: Sources) -> Manifest:
    return config_map(metadata(dns_label(f"{sources.world.project}-given-tag"), sources.namespace))


def given_tag_manifests(sources: Sources) -> list[Manifest]:
    """A copy of the tag that the record remembers, for a command that cannot read the record."""
    given = sources.request.given_tag
    if not given:
        return []
    text = json.dumps(given.model_dump(), sort_keys=True)  # Pulumi gives a table back in any order.
    return [given_tag_map(sources) | {"data": {"given_tag": text}}]


def read_given_tag(copy: Manifest) -> GivenTag:
    return GivenTag.model_validate_json(copy["data"]["given_tag"])
