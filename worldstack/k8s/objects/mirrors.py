"""Pulling the helpers' images from another registry."""

from worldstack.field_paths import leaves, with_value
from worldstack.k8s.game.services import SERVICE_CONTAINER
from worldstack.k8s.objects.common import EXTRA_LABEL, Manifest
from worldstack.options.backups import RESTIC_IMAGE
from worldstack.options.gate import GATE_IMAGE
from worldstack.options.nats import NATS_IMAGE
from worldstack.options.otel import COLLECTOR_IMAGE
from worldstack.options.postgres import POSTGRES_IMAGE
from worldstack.options.snapshots import KEEPER_IMAGE

_HELPERS = (COLLECTOR_IMAGE, GATE_IMAGE, KEEPER_IMAGE, NATS_IMAGE, POSTGRES_IMAGE, RESTIC_IMAGE)


def mirrored(manifest: Manifest, mirror: str | None) -> Manifest:
    if mirror and EXTRA_LABEL not in manifest["metadata"].get("labels", ()):
        for path, value in leaves(manifest):
            if path[-1] == "image" and value in _HELPERS and path[-2] != SERVICE_CONTAINER:
                manifest = with_value(manifest, path, f"{mirror}/{value.partition('/')[2]}")
    return manifest
