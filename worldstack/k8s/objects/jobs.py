"""The Jobs that run before a rollout. worldstack applies them itself, and they are no resources of Pulumi's."""

from worldstack.field_paths import with_value, without
from worldstack.k8s.objects.common import COMPONENT_LABEL, OWNER_LABEL, PROJECT_LABEL, Manifest

REHEARSAL_COMPONENT = "rehearsal"
MIGRATION_COMPONENT = "migration"

_LEFTOVER_SECONDS = 600


def is_rehearsal(manifest: Manifest) -> bool:
    return manifest["kind"] == "Job" and is_of(manifest, REHEARSAL_COMPONENT)


def is_migration(manifest: Manifest) -> bool:
    return manifest["kind"] == "Job" and is_of(manifest, MIGRATION_COMPONENT)


def runs_before_rollout(manifest: Manifest) -> bool:
    return is_rehearsal(manifest) or is_migration(manifest)


def is_of(manifest: Manifest, component: str) -> bool:
    """Whether it is one of the game's own objects for that part of it."""
    labels = manifest["metadata"].get("labels", {})
    return labels.get(COMPONENT_LABEL) == component and PROJECT_LABEL in labels


def temporary_copy(manifest: Manifest, suffix: str) -> Manifest:
    """A copy that is no part of the stack, so that a deploy at the same time neither sees it nor clears it away."""
    manifest = with_value(manifest, ("metadata", "name"), f"{manifest['metadata']['name']}-{suffix}")
    disowned: Manifest = without(manifest, [f"metadata.labels[{OWNER_LABEL}]", "metadata.annotations"])
    return disowned


def temporary_job(job: Manifest, suffix: str) -> Manifest:
    """If the command that started it is killed, Kubernetes clears it away."""
    cleared: Manifest = with_value(temporary_copy(job, suffix), ("spec", "ttlSecondsAfterFinished"), _LEFTOVER_SECONDS)
    return cleared
