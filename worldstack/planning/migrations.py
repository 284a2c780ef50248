"""From a stack's settings for migrations to the game's options, and to the order in which Argo CD delivers them."""

from typing import Any

from worldstack.errors import warn
from worldstack.inputs.references import Reference
from worldstack.inputs.sources import Sources
from worldstack.k8s.game.migrations import is_migration
from worldstack.k8s.helpers.common import helper_identity
from worldstack.k8s.objects.common import DATABASE_LABEL, Manifest, present
from worldstack.merging import merge
from worldstack.options.migrations import DatabaseVolume
from worldstack.options.postgres import PostgresOptions
from worldstack.planning.images import MIGRATIONS, fill_image

_SYNC_WAVE = "argocd.argoproj.io/sync-wave"
_MAY_WAIT_FOR_THE_GAME = ("Deployment", "StatefulSet", "Job", "Ingress", "HTTPRoute", "PersistentVolumeClaim")


def migration_options(
    sources: Sources, reference: Reference | None, database: PostgresOptions | None, problems: list[str]
) -> dict[str, Any]:
    if not (settings := sources.settings.migrations):
        return {}
    if reference and reference.stack:
        warn(f"migrations: none run, as the database is that of stack {reference.stack}.")
        return {}
    image = settings.image and fill_image(sources, settings.image, MIGRATIONS, sources.config.image_tag, problems)
    volume = database and DatabaseVolume(
        claim=f"data-{database.name}-0",
        pod_labels=helper_identity(database, "postgres").selector,
        image=database.image,
        user=database.user,
    )
    return {"migrations": settings.model_copy(update=present(image=image)), "database_volume": volume}


def in_sync_waves(part: str, objects: list[Manifest]) -> list[Manifest]:
    """What a migration needs, then the migration, and then, in the default wave, the rest. Hooks can be skipped."""

    def wave(manifest: Manifest) -> str | None:
        if part == "game":
            is_needed = manifest["kind"] in ("Secret", "ConfigMap") or DATABASE_LABEL in manifest["metadata"]["labels"]
            return "-1" if is_migration(manifest) else "-2" if is_needed else None
        return None if part == "extras" and manifest["kind"] in _MAY_WAIT_FOR_THE_GAME else "-2"

    return [
        merge(each, {"metadata": {"annotations": {_SYNC_WAVE: number} | each["metadata"]["annotations"]}})
        if (number := wave(each))
        else each
        for each in objects
    ]
