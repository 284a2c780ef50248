"""Writes configuration.md from the models, whose fields' docstrings are its text."""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from worldstack import ManifestOptions, World
from worldstack.inputs.schemas import field_docs
from worldstack.inputs.settings import Settings
from worldstack.inputs.stack import StackConfig
from worldstack.inputs.tiers import Tier
from worldstack.validation import Model

PAGE = Path(__file__).with_name("configuration.md")
INTRODUCTION = """\
# Configuration

This page lists every key. `docs/reference.py` generates it from the models.

| For | See |
|---|---|
| world.toml | [World](#world) |
| A table of `stacks/tiers.toml` | [Tier](#tier) and [Settings](#settings) |
| `worldstack:stack` in a stack's file | [StackConfig](#stackconfig) and [Settings](#settings) |

Put quotes around text that looks like a number, such as the tag `"1.10"`.

Files must be UTF-8, with or without a byte-order mark. A file may have at most 1 MiB, 40 levels of nesting and 200,000
values. Each use of a YAML alias counts towards those limits.
"""
_WORDS = {str: "text", int: "integer", bool: "boolean"}


def describe(kind: Any, pending: list[type[Model]]) -> str:
    """A type in words. Models that it names are added to `pending`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return describe(arguments[0], pending)
    if origin is Literal:
        return ", ".join(f"`{each}`" for each in arguments if each != "")
    if origin in (Union, UnionType):
        return " or ".join(describe(each, pending) for each in arguments if each is not NoneType)
    if origin in (list, dict):
        return f"{'list' if origin is list else 'table'} of {describe(arguments[-1], pending)}"
    if inspect.isclass(kind) and issubclass(kind, Model):
        pending += [] if kind in pending else [kind]
        return f"[{kind.__name__}](#{kind.__name__.lower()})"
    return _WORDS.get(kind) or ("time" if getattr(kind, "__name__", "").lower().endswith("datetime") else "anything")


def sections() -> Iterator[str]:
    pending: list[type[Model]] = [World, Tier, StackConfig, Settings, ManifestOptions]
    for model in pending:
        bases = [base for base in model.__mro__[1:] if base in pending and issubclass(base, Model)]
        docs = field_docs(model)
        rows = [
            f"| `{name}` | {describe(field.annotation, pending)} | {default_of(field)} | {docs.get(name, '')} |"
            for name, field in model.model_fields.items()
            if not any(name in base.model_fields for base in bases)
        ]
        notes = [
            inspect.cleandoc(model.__doc__ or ""),
            *(f"Also the keys of {describe(base, pending)}." for base in bases[:1]),
        ]
        table = ["\n".join(["| Key | Type | Default | |", "|---|---|---|---|", *rows])] if rows else []
        yield "\n\n".join([f"## {model.__name__}", *filter(None, notes), *table])


def default_of(field: Any) -> str:
    if field.is_required():
        return "required"
    return "" if field.default_factory or field.default in (None, "") else f"`{json.dumps(field.default)}`"


def page() -> str:
    return "\n\n".join([INTRODUCTION.rstrip(), *sections()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
