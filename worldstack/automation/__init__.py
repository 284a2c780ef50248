"""Workflows around a stack, for CI and for the command line. A failure is a WorldstackError."""

from worldstack.automation.environments import Environments, Reaped
from worldstack.automation.estate import Entry, list_estate
from worldstack.automation.stacks import destroy, preview, up
from worldstack.automation.starting import start
from worldstack.config.changes import Change, Preview
from worldstack.config.lifecycle import slug
from worldstack.config.project import Project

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
    "slug",
    "start",
    "up",
]
