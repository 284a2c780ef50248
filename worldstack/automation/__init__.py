"""Workflows around a stack, for CI and for the command line. A failure is a WorldstackError."""

from worldstack.automation.deploying import start, up
from worldstack.automation.destroying import destroy
from worldstack.automation.environments.listing import Entry, list_estate
from worldstack.automation.environments.management import Environments, Reaped
from worldstack.automation.images.build import push_images
from worldstack.automation.previewing import preview
from worldstack.automation.releases.listing import ListedRelease, list_releases
from worldstack.automation.releases.promotion import promote
from worldstack.automation.releases.rollback import Rollback, rollback
from worldstack.history.changes import Change
from worldstack.history.previews import Preview
from worldstack.inputs.lifecycle import slug
from worldstack.inputs.project import Project

__all__ = [
    "Change",
    "Entry",
    "Environments",
    "ListedRelease",
    "Preview",
    "Project",
    "Reaped",
    "Rollback",
    "destroy",
    "list_estate",
    "list_releases",
    "preview",
    "promote",
    "push_images",
    "rollback",
    "slug",
    "start",
    "up",
]
