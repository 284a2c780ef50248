"""From a stack's settings for migrations to the game's options, and to the order in which Argo CD delivers them."""

from typing import Any

from worldstack.errors import warn
from worldstack.inputs.references import Reference
from worldstack.inputs.sources import Sources
from worldstack.k8s.game.migrations import is_migration
from worldstack.k8s.helpers.common import helper_identity
from worldstack.k8s.objects.common import DATABASE_LABEL, Manifest
from worldstack.merging import merge
from worldstack.options.migrations import DatabaseVolume
from worldstack.options.postgres import PostgresOptions
from worldstack.planning.images import MIGRATIONS, fill_image

_SYNC_WAVE = "argocd.argoproj.io/sync-wave"
_BEFORE_THE_MIGRATION = "-2"
_THE_MIGRATION = "-1"
_MAY_WAIT_FOR_THE_GAME = ("Deployment", "StatefulSet", "Job", "Ingress", "HTTPRoute", "PersistentVolumeClaim")


def migration_options(
    sources: Sources, reference: Reference | None, database: PostgresOptions | None, problems: list[str]
) -> dict[str, Any]:
    settings = sources.settings.migrations
    if not settings:
        return {}
    if reference and reference.stack:
        warn(f"migrations: none run, as the database is that of stack {reference.stack}.")
        return {}
    if settings.image:
        image = fill_image(sources, settings.image, MIGRATIONS, sources.image_tag, problems)
        settings = settings.model_copy(update={"image": image})
    return {"migrations": settings, "database_volume": _volume_of(database) if database else None}


def _volume_of(database: PostgresOptions) -> DatabaseVolume:
    return DatabaseVolume(
        claim=f"data-{database.name}-0",
        pod_labels=helper_identity(database, "postgres").selector,
        image=database.image,
        user=database.user,
    )


def in_sync_waves(part: str, objects: list[Manifest]) -> list[Manifest]:
    """Have Argo CD deliver what a migration needs, then the migration, then the rest. A hook could be skipped."""
    result = []
    for manifest in objects:
        if wave := _sync_wave(part, manifest):
            annotations = {_SYNC_WAVE: wave} | manifest["metadata"]["annotations"]
            manifest = merge(manifest, {"metadata": {"annotations": annotations}})
        result.append(manifest)
    return result


def _sync_wave(part: str, manifest: Manifest) -> str | None:
    """None is the default wave, which comes last."""
    if part == "extras" and manifest["kind"] in _MAY_WAIT_FOR_THE_GAME:
        return None
    if part != "game":
        return _BEFORE_THE_MIGRATION
    if is_migration(manifest):
        return _THE_MIGRATION
    if manifest["kind"] in ("Secret", "ConfigMap") or DATABASE_LABEL in manifest["metadata"]["labels"]:
        return _BEFORE_THE_MIGRATION
    return None
