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

Escape = Callable[[str], str]
"""Writes a value as the field that it goes into needs it: in base64 for a Secret, with `$$` for a variable."""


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
        return _map_marked_texts(value, self._as_output)

    def _as_output(self, text: str, escape: Escape) -> pulumi.Output[str]:
        parts: list[pulumi.Input[str]] = []
        for part in _PLACEHOLDER.split(text):
            if part in self._values:
                parts.append(self._values[part].apply(escape))
            else:
                parts.append(part)
        return pulumi.Output.concat(*parts)

    async def resolved(self, value: Any) -> Any:
        """With the Inputs' values, or None if a preview lacks one. `Output.all` would make a task of every field."""
        marks = [each for each in set(_PLACEHOLDER.findall(str(value))) if each in self._values]
        known = {mark: await self._values[mark].future() for mark in marks}
        if None in known.values():
            return None

        def as_text(text: str, escape: Escape) -> str:
            parts = []
            for part in _PLACEHOLDER.split(text):
                parts.append(escape(str(known[part])) if part in known else part)
            return "".join(parts)

        return _map_marked_texts(value, as_text)


def _map_marked_texts(value: Any, fill: Callable[[str, Escape], Any]) -> Any:
    """A copy of `value`, with `fill` called on each text that has a placeholder."""
    is_secret = isinstance(value, dict) and value.get("kind") == "Secret"

    def walk(inner: Any, path: FieldPath) -> Any:
        if not has_placeholder(str(inner)):
            return inner
        if isinstance(inner, dict | list):
            return rebuilt(inner, {step: walk(child, (*path, step)) for step, child in children(inner).items()})
        return fill(inner, _escape_for(path, is_secret))

    return walk(value, ())


def _escape_for(path: FieldPath, is_secret: bool) -> Escape:
    if is_secret and matches(path, ["data.*"]):
        return encode_secret
    if matches(path, ["**.env.*.value"]):
        return literal
    return str
