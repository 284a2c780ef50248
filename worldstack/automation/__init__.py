"""Workflows around a stack, for CI and for the command line. A failure is a WorldstackError."""

from worldstack.automation.deploying import start, up
from worldstack.automation.destroying import destroy
from worldstack.automation.environments.listing import Entry, list_estate
from worldstack.automation.environments.management import Environments, Reaped
from worldstack.automation.images.build import push_images
from worldstack.automation.live import live_stack
from worldstack.automation.previewing import preview
from worldstack.automation.releases.listing import ListedRelease, list_releases
from worldstack.automation.releases.promotion import promote
from worldstack.automation.releases.rollback import Rollback, rollback
from worldstack.history.changes import Change
from worldstack.history.previews import Preview
from worldstack.inputs.lifecycle import slug
from worldstack.inputs.project import Project
from worldstack.keeper.formats.backups import StoredBackup
from worldstack.operations.live_stack import LiveStack
from worldstack.operations.logs import LogLine
from worldstack.operations.snapshots.checkpoints import ListedCheckpoint
from worldstack.operations.status.summary import Status
from worldstack.operations.status.trouble import Trouble

__all__ = [
    "Change",
    "Entry",
    "Environments",
    "ListedCheckpoint",
    "ListedRelease",
    "LiveStack",
    "LogLine",
    "Preview",
    "Project",
    "Reaped",
    "Rollback",
    "Status",
    "StoredBackup",
    "Trouble",
    "destroy",
    "list_estate",
    "list_releases",
    "live_stack",
    "preview",
    "promote",
    "push_images",
    "rollback",
    "slug",
    "start",
    "up",
]
