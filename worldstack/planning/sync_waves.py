"""The order in which Argo CD delivers a stack: what the Jobs need, the rehearsals, the migration, and the rest."""

from worldstack.k8s.keeper.gate import SLEEP_COMPONENT
from worldstack.k8s.objects.common import DATABASE_LABEL, Manifest
from worldstack.k8s.objects.jobs import REHEARSAL_COMPONENT, is_migration, is_of, is_rehearsal
from worldstack.merging import merge

_SYNC_WAVE = "argocd.argoproj.io/sync-wave"
_BEFORE_THE_JOBS = {_SYNC_WAVE: "-3"}
# A hook runs at every sync. A plain Job that has once passed would not run again when its release comes back, by which
# time the worlds have changed. A rehearsal of the release that already runs ends at once.
_REHEARSAL = {
    _SYNC_WAVE: "-2",
    "argocd.argoproj.io/hook": "Sync",
    "argocd.argoproj.io/hook-delete-policy": "BeforeHookCreation,HookSucceeded",
}
# This is no hook, since it must run only once, and its Job is the account of that.
_MIGRATION = {_SYNC_WAVE: "-1"}
_MAY_WAIT_FOR_THE_GAME = (
    "DaemonSet",
    "Deployment",
    "GRPCRoute",
    "HTTPRoute",
    "HorizontalPodAutoscaler",
    "Ingress",
    "Job",
    "PersistentVolumeClaim",
    "Pod",
    "ScaledObject",
    "StatefulSet",
)


def in_sync_waves(part: str, objects: list[Manifest]) -> list[Manifest]:
    result = []
    for manifest in objects:
        if ours := _annotations(part, manifest):
            manifest = merge(manifest, {"metadata": {"annotations": ours | manifest["metadata"]["annotations"]}})
        result.append(manifest)
    return result


def _annotations(part: str, manifest: Manifest) -> dict[str, str]:
    """There are none for the default wave, which comes last."""
    if part == "extras" and manifest["kind"] in _MAY_WAIT_FOR_THE_GAME:
        return {}
    if part != "game":
        return _BEFORE_THE_JOBS
    if is_rehearsal(manifest):
        return _REHEARSAL
    if is_migration(manifest):
        return _MIGRATION
    if is_of(manifest, SLEEP_COMPONENT):  # If a Job refuses the release, the gate must go on waking the same worlds.
        return {}
    is_database = DATABASE_LABEL in manifest["metadata"]["labels"]
    if manifest["kind"] in ("Secret", "ConfigMap") or is_database or is_of(manifest, REHEARSAL_COMPONENT):
        return _BEFORE_THE_JOBS
    return {}
