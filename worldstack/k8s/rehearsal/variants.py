"""Reading a rehearsal's Job, and making the Jobs that are run beside the plan's own."""

from collections.abc import Sequence
from dataclasses import replace

from worldstack.field_paths import value_at, with_value
from worldstack.k8s.keeper.pods import temporary_job_and_code
from worldstack.k8s.objects.common import Manifest
from worldstack.k8s.objects.jobs import REHEARSAL_COMPONENT, temporary_job
from worldstack.k8s.objects.workloads import IMAGE_VARIABLE
from worldstack.k8s.rehearsal.manifests import REHEARSE
from worldstack.keeper.formats.rehearsal import ENGINE, SETTINGS_VARIABLE, RehearsalSettings

_MAIN = ("spec", "template", "spec", "containers", REHEARSAL_COMPONENT)
_COMMAND = (*_MAIN, "command")
_SETTINGS = (*_MAIN, "env", SETTINGS_VARIABLE, "value")


def settings_of(job: Manifest) -> RehearsalSettings:
    return RehearsalSettings.from_json(value_at(job, _SETTINGS))


def instances_of(job: Manifest) -> list[str]:
    command: list[str] = value_at(job, _COMMAND)
    return command[command.index(REHEARSE) + 1 :]


def describing(job: Manifest, image: str, suffix: str) -> Manifest:
    """A Job that only describes another image of the shard."""
    command = value_at(job, _COMMAND)
    job = with_value(job, _COMMAND, command[: command.index(REHEARSE) + 1])
    job = with_value(job, (*_MAIN, "env", IMAGE_VARIABLE, "value"), image)
    job = with_value(job, ("spec", "template", "spec", "containers", ENGINE, "image"), image)
    return temporary_job(job, suffix)


def with_earlier_image(job: Manifest, image: str) -> Manifest:
    return _with_settings(job, replace(settings_of(job), earlier_image=image))


def trial(job: Manifest, objects: Sequence[Manifest], suffix: str) -> tuple[Manifest, Manifest]:
    """A Job for a release that is not about to be deployed. It mounts a temporary copy of the keeper's code."""
    job = _with_settings(job, replace(settings_of(job), is_trial=True))
    return temporary_job_and_code(job, objects, suffix)


def _with_settings(job: Manifest, settings: RehearsalSettings) -> Manifest:
    changed: Manifest = with_value(job, _SETTINGS, settings.to_json())
    return changed
