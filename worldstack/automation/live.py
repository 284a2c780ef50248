"""Finding a deployed stack by its name."""

from worldstack.automation.environments.management import environment_sources
from worldstack.inputs.lifecycle import is_environment
from worldstack.inputs.project import Project
from worldstack.inputs.sources import load_sources
from worldstack.operations.live_stack import LiveStack
from worldstack.operations.notices import Confirm
from worldstack.planning.plan import plan_for_any_tag
from worldstack.progress import Report


def live_stack(project: Project, stack: str, report: Report = print, *, confirm: Confirm | None = None) -> LiveStack:
    """Give the day-two operations on a stack or an environment. Only an environment needs Pulumi's state."""
    has_config = stack in project.stack_names or stack in project.configs
    if is_environment(stack) and not has_config:
        return LiveStack(plan_for_any_tag(environment_sources(project, stack)), report, confirm)
    return LiveStack(plan_for_any_tag(load_sources(project, stack)), report, confirm)
