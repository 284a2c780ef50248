"""Passing Pulumi Inputs through the pure builders: a placeholder goes in, and the Input replaces it after."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import pulumi

from worldstack.k8s.objects import Manifest, encode_secret, has_placeholder, pending_secret, placeholder
from worldstack.k8s.paths import FieldPath, children, matches, rebuilt
from worldstack.k8s.pods import literal

_PLACEHOLDER = re.compile(r"(<pending:[^<>]*>)")


def is_pending(value: object) -> bool:
    return isinstance(value, pulumi.Output) or inspect.isawaitable(value)


def then(value: Any, step: Callable[[Any], Any]) -> pulumi.Output[Any]:
    """`apply` for any Input, and for a step that may be a coroutine, which Pulumi's types cannot follow."""
    return pulumi.Output.from_input(value).apply(step)


class Inputs:
    def __init__(self) -> None:
        self._values: dict[str, pulumi.Output[str]] = {}

    def add(self, name: str, value: pulumi.Input[str]) -> str:
        self._values[mark := placeholder(name)] = pulumi.Output.from_input(value)
        return mark

    def add_secret(self, name: str, namespace: str, values: Mapping[str, pulumi.Input[str]]) -> Manifest:
        for key, value in values.items():
            self.add(f"{name}/{key}", pulumi.Output.secret(value))
        return pending_secret(name, namespace, values)

    def marked(self, value: Any) -> Any:
        """A copy of some arguments with a placeholder for each Input, at any depth."""
        if is_pending(value):
            return self.add(f"input-{len(self._values)}", value)
        if isinstance(value, Mapping):
            return {key: self.marked(child) for key, child in value.items()}
        return list(map(self.marked, value)) if isinstance(value, list | tuple) else value

    def filled(self, value: Any, is_secret: bool = False, path: FieldPath = ()) -> Any:
        """A copy with the Inputs back in it. Only the fields that use an unknown or secret Input become so."""
        if isinstance(value, dict | list):
            return rebuilt(
                value, {step: self.filled(child, is_secret, (*path, step)) for step, child in children(value).items()}
            )
        if not has_placeholder(value):
            return value
        spell: Callable[[str], str] = str
        if is_secret and matches(path, ["data.*"]):
            spell = encode_secret
        elif matches(path, ["**.env.*.value"]):
            spell = literal
        parts = [
            self._values[part].apply(spell) if part in self._values else part for part in _PLACEHOLDER.split(value)
        ]
        return pulumi.Output.concat(*parts)

    def filled_object(self, manifest: Manifest) -> Manifest:
        filled: Manifest = self.filled(manifest, is_secret=manifest["kind"] == "Secret")
        return filled
