"""Pulling the helpers' images from another registry."""

from typing import Annotated

from worldstack.k8s.backup_options import RESTIC_IMAGE
from worldstack.k8s.nats import NATS_IMAGE
from worldstack.k8s.objects import EXTRA_LABEL, Manifest
from worldstack.k8s.options import GATE_IMAGE, KEEPER_IMAGE
from worldstack.k8s.otel import COLLECTOR_IMAGE
from worldstack.k8s.paths import leaves, with_value
from worldstack.k8s.postgres import POSTGRES_IMAGE
from worldstack.k8s.services import SERVICE_CONTAINER
from worldstack.k8s.values import check_image, checked

_HELPERS = (COLLECTOR_IMAGE, GATE_IMAGE, KEEPER_IMAGE, NATS_IMAGE, POSTGRES_IMAGE, RESTIC_IMAGE)

Mirror = Annotated[str, checked(lambda place: check_image(f"{place.rstrip('/')}/image").removesuffix("/image"))]


def mirrored(manifest: Manifest, mirror: str | None) -> Manifest:
    if mirror and EXTRA_LABEL not in manifest["metadata"].get("labels", ()):
        for path, value in leaves(manifest):
            if path[-1] == "image" and value in _HELPERS and path[-2] != SERVICE_CONTAINER:
                manifest = with_value(manifest, path, f"{mirror}/{value.partition('/')[2]}")
    return manifest
