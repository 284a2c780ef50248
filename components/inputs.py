"""Passing Pulumi Inputs through the pure builders: a placeholder goes in, and the Input replaces it after."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import pulumi

from worldstack.field_paths import FieldPath, children, matches, rebuilt
from worldstack.k8s.objects.common import Manifest, encode_secret, pending_secret
from worldstack.k8s.objects.pods import literal
from worldstack.placeholders import has_placeholder, placeholder

_PLACEHOLDER = re.compile(r"(<pending:[^<>]*>)")

Spelling = Callable[[str], str]


def is_pending(value: object) -> bool:
    return isinstance(value, pulumi.Output) or inspect.isawaitable(value)


def then(value: Any, step: Callable[[Any], Any]) -> pulumi.Output[Any]:
    """`apply` for any Input, and for a step that may be a coroutine, which Pulumi's types cannot follow."""
    return pulumi.Output.from_input(value).apply(step)


class Inputs:
    def __init__(self) -> None:
        self._values: dict[str, pulumi.Output[str]] = {}

    def add(self, name: str, value: pulumi.Input[str]) -> str:
        mark = placeholder(name)
        self._values[mark] = pulumi.Output.from_input(value)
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

    def filled(self, value: Any) -> Any:
        """With the Inputs back in it. Only the fields that use an unknown or secret Input become so."""

        def fill(parts: list[str], spell: Spelling) -> pulumi.Output[str]:
            return pulumi.Output.concat(*(self._values[it].apply(spell) if it in self._values else it for it in parts))

        return _replaced(value, fill)

    async def resolved(self, value: Any) -> Any:
        """With the Inputs' values, or None if a preview lacks one. `Output.all` would make a task of every field."""
        marks = [each for each in set(_PLACEHOLDER.findall(str(value))) if each in self._values]
        known = {mark: await self._values[mark].future() for mark in marks}

        def fill(parts: list[str], spell: Spelling) -> str:
            return "".join(spell(str(known[it])) if it in known else it for it in parts)

        return None if None in known.values() else _replaced(value, fill)


def _replaced(value: Any, fill: Callable[[list[str], Spelling], Any]) -> Any:
    is_secret = isinstance(value, dict) and value.get("kind") == "Secret"

    def walk(inner: Any, path: FieldPath) -> Any:
        if not has_placeholder(str(inner)):
            return inner
        if isinstance(inner, dict | list):
            return rebuilt(inner, {step: walk(child, (*path, step)) for step, child in children(inner).items()})
        if is_secret and matches(path, ["data.*"]):
            return fill(_PLACEHOLDER.split(inner), encode_secret)
        return fill(_PLACEHOLDER.split(inner), literal if matches(path, ["**.env.*.value"]) else str)

    return walk(value, ())
