"""Workflows around a stack, for CI and for the command line. A failure is a WorldstackError."""

from worldstack.automation.environments.listing import Entry, list_estate
from worldstack.automation.environments.management import Environments, Reaped
from worldstack.automation.images.build import push_images
from worldstack.automation.releases.promotion import promote
from worldstack.automation.stacks import destroy, preview, start, up
from worldstack.history.changes import Change, Preview
from worldstack.inputs.lifecycle import slug
from worldstack.inputs.project import Project

__all__ = [
    "Change",
    "Entry",
    "Environments",
    "Preview",
    "Project",
    "Reaped",
    "destroy",
    "list_estate",
    "preview",
    "promote",
    "push_images",
    "slug",
    "start",
    "up",
]
