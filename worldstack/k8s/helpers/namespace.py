"""A stack's Namespace."""

from collections.abc import Mapping

from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import Manifest
from worldstack.names import check_label


def namespace_manifest(name: str, labels: Mapping[str, str] | None = None) -> Manifest:
    """A Namespace that admits only pods at the `restricted` Pod Security level, unless `labels` say otherwise."""
    try:
        check_label(name)
    except ValueError as error:
        raise WorldstackError(f"namespace: {error}") from None
    return {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted", **(labels or {})}},
    }
