"""Operating a deployed stack."""

from typing import TYPE_CHECKING

from worldstack.automation.finding import find_sources
from worldstack.inputs.project import Project
from worldstack.planning.plan import plan_for_any_tag
from worldstack.progress import Report

if TYPE_CHECKING:
    from worldstack.operations.live_stack import LiveStack
    from worldstack.operations.notices import Confirm


def live_stack(
    project: Project, stack: str, report: Report = print, *, confirm: "Confirm | None" = None
) -> "LiveStack":
    """Give the day-two operations on a stack or an environment. Only an environment needs Pulumi's state."""
    plan = plan_for_any_tag(find_sources(project, stack))  # A mistake is told before the slow imports.
    from worldstack.operations.live_stack import LiveStack

    return LiveStack(plan, report, confirm)
