"""From source to a running game."""

from collections.abc import Callable

from worldstack.automation.build import build_images, buildable
from worldstack.automation.pulumi import engine
from worldstack.inputs.project import Project


def start(project: Project, stack: str, report: Callable[[str], object] = print) -> dict[str, str]:
    """Build and load the images, deploy the stack, and return each instance's URL."""
    sources = buildable(project, stack)
    pulumi_stack = engine.open_stack(project, stack, create=True)
    build_images(sources, report)
    report(f"Deploying stack {stack}")
    # With a refresh, since objects on a laptop get deleted by hand.
    return engine.up(pulumi_stack, report, refresh=True)
