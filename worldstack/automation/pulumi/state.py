"""A stack's exported state, and a preview's copy of it that lacks some resources."""

import json
import tempfile
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pulumi import automation as auto

from worldstack.automation.pulumi import engine
from worldstack.automation.pulumi.command import Stack
from worldstack.automation.pulumi.events import pulumi_errors

Resource = dict[str, Any]

_PLAIN_FIELDS = {
    *("urn", "custom", "id", "type", "inputs", "outputs", "parent", "provider", "resourceHooks"),
    *("dependencies", "propertyDependencies", "created", "modified", "sourcePosition", "stackTrace"),
}
"""Any other field marks a resource that is tainted, failed, protected, or in a condition that we do not know."""


class ExportedState:
    """Its secrets stay encrypted."""

    def __init__(self, stack: Stack) -> None:
        with pulumi_errors():
            printed = stack.workspace.printed_by("stack", "export", f"--stack={stack.name}")
        self._export = json.loads(printed)
        self._deployment = self._export["deployment"]
        self.resources: list[Resource] = self._deployment.get("resources") or []

    @property
    def outputs(self) -> dict[str, Any]:
        roots = [each for each in self.resources if each["type"] == "pulumi:pulumi:Stack"]
        return roots[0].get("outputs", {}) if roots else {}

    @property
    def has_unfinished_steps(self) -> bool:
        return bool(self._deployment.get("pending_operations")) or any(each.get("delete") for each in self.resources)

    def plain_objects(self) -> list[Resource]:
        """The Kubernetes objects that were applied server-side, and of which Pulumi has nothing special to say."""
        objects = [each for each in self.resources if each["type"].startswith("kubernetes:")]
        return [each for each in objects if each.keys() <= _PLAIN_FIELDS and "::server-side::" in each["provider"]]

    def dependents(self, urns: set[str]) -> list[Resource]:
        return [each for each in self.resources if urns.intersection(each.get("dependencies", ()))]

    @contextmanager
    def copy_without(self, urns: Container[str], stack: auto.Stack, project: str) -> Iterator[None]:
        """Meanwhile, `stack` is on a file backend of its own. `pulumi stack init` could rewrite its config file."""
        deployment = self._deployment | {"resources": [each for each in self.resources if each["urn"] not in urns]}
        checkpoint = {"stack": f"organization/{project}/{stack.name}", "latest": deployment}
        saved = {key: value for key, value in self._export.items() if key != "deployment"} | {"checkpoint": checkpoint}
        with tempfile.TemporaryDirectory(prefix="worldstack-") as folder:
            stacks = Path(folder, ".pulumi/stacks", project)
            stacks.mkdir(parents=True)
            Path(folder, ".pulumi/meta.yaml").write_text("version: 1\n")
            (stacks / f"{stack.name}.json").write_text(json.dumps(saved))
            with engine.variables(stack, PULUMI_BACKEND_URL=Path(folder).as_uri()):
                yield
