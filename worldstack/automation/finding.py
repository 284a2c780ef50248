"""Finding a stack or an environment by its name."""

from worldstack.inputs.lifecycle import is_environment
from worldstack.inputs.project import Project
from worldstack.inputs.request import request_for_tag
from worldstack.inputs.sources import Sources, load_sources


def find_sources(project: Project, stack: str, tag: str | None = None) -> Sources:
    """`tag` is one to try in place of a stack's own. Only an environment needs Pulumi, to read its record."""
    has_config = stack in project.stack_names or stack in project.configs
    if is_environment(stack) and not has_config:
        from worldstack.automation.environments.management import environment_sources

        return environment_sources(project, stack)
    return load_sources(project, stack, request_for_tag(tag))
