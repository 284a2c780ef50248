"""Pulling the helpers' images from another registry."""

from worldstack.field_paths import leaves, with_value
from worldstack.k8s.game.services import SERVICE_CONTAINER
from worldstack.k8s.objects.common import Manifest, is_extra
from worldstack.options.backups import RESTIC_IMAGE
from worldstack.options.gate import GATE_IMAGE
from worldstack.options.nats import NATS_IMAGE
from worldstack.options.otel import COLLECTOR_IMAGE
from worldstack.options.postgres import POSTGRES_IMAGE
from worldstack.options.snapshots import KEEPER_IMAGE

_HELPER_IMAGES = (COLLECTOR_IMAGE, GATE_IMAGE, KEEPER_IMAGE, NATS_IMAGE, POSTGRES_IMAGE, RESTIC_IMAGE)


def mirrored(manifest: Manifest, mirror: str | None) -> Manifest:
    if not mirror or is_extra(manifest):
        return manifest
    for path, image in leaves(manifest):
        # A service's image is the user's choice, even if it is the same as a helper's.
        if path[-1] == "image" and image in _HELPER_IMAGES and path[-2] != SERVICE_CONTAINER:
            _, _, without_registry = image.partition("/")
            manifest = with_value(manifest, path, f"{mirror}/{without_registry}")
    return manifest
