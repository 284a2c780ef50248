"""A command's change to a stack's config: previewed, then written for a person to commit, and deployed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from worldstack.automation import stacks
from worldstack.automation.pulumi import engine
from worldstack.field_paths import leaves
from worldstack.history.changes import Preview
from worldstack.inputs.project import Project
from worldstack.inputs.sources import stack_documents
from worldstack.progress import Report


@dataclass(frozen=True)
class Edit:
    project: Project
    stack: str
    config: Mapping[str, Any]

    def preview(self) -> Preview:
        return stacks.require_allowed(stacks.preview(self.project.with_config(self.stack, self.config), self.stack))

    def describe(self) -> list[str]:
        return [f"{self.project.shown(self.project.stack_file(self.stack))}: {each}" for each in self._changes()]

    def write(self) -> None:
        """A tag that `--tag` gave stays in the record alone."""
        if self._changes():
            engine.write_config(engine.open_stack(self.project, self.stack), _for_the_file(self.config))

    def deploy(self, previewed: Preview, report: Report, **variables: str) -> dict[str, str]:
        self.write()
        project = self.project.with_config(self.stack, self.config)
        with engine.variables(stack := engine.open_stack(project, self.stack), **variables):
            return stacks.deploy_previewed(project, stack, previewed, report)

    def _changes(self) -> list[str]:
        return describe_changes(stack_documents(self.project, self.stack)[0], _for_the_file(self.config))


def describe_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Images and tags are shown. Of anything else only the name is, since users' values may be sensitive."""
    before, after = ({path: value for path, value in leaves(each) if value not in ({}, None)} for each in (old, new))
    return [
        f"{'set' if path in after else 'remove'} {'.'.join(path)}"
        + (f" to {after[path]}" if path in after and path[-1] in ("image", "tag", "pool_size") else "")
        for path in before | after
        if before.get(path) != after.get(path)
    ]


def _for_the_file(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key != "given_tag"}
