"""Everything that a user's program or file can name, a line each."""

import dataclasses
import inspect
from importlib import import_module
from typing import get_args

from pydantic import BaseModel
from typer.main import get_command

from worldstack import World
from worldstack.cli.app import app
from worldstack.inputs.stack import StackConfig
from worldstack.inputs.tiers import Tier


def surface():
    lines = set(_commands(get_command(app), "worldstack"))
    for module in map(import_module, ("worldstack", "worldstack.components", "worldstack.automation")):
        for name in module.__all__:
            lines |= set(_python(getattr(module, name), f"{module.__name__}.{name}"))
    for model in (World, Tier, StackConfig):
        lines |= set(_keys(model))
    return lines


def _commands(command, words):
    arguments = [each.name for each in command.params if each.param_type_name == "argument"]
    yield " ".join([words, *map(str.upper, arguments)])
    for option in command.params:
        if option.param_type_name == "option":
            yield f"{words} {' '.join(option.opts)}{' (required)' * option.required}"
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{words} {name}")


def _python(value, name):
    yield name
    if inspect.isclass(value) and issubclass(value, BaseModel):
        yield from _keys(value)
    elif inspect.isroutine(value) or not issubclass(value, Exception):
        parameters = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
        for position, each in enumerate(parameters):
            place = f" at {position}" if each.kind is each.POSITIONAL_OR_KEYWORD else ""
            is_required = each.default is each.empty and each.kind is not each.VAR_KEYWORD
            yield f"{name}({each.name}{place}){' (required)' * is_required}"
    if inspect.isclass(value) and not issubclass(value, BaseModel):
        if not dataclasses.is_dataclass(value):
            yield from (f"{name}.{each}" for each in inspect.get_annotations(value))
        for member, method in vars(value).items():
            if inspect.isfunction(method) and not member.startswith("_"):
                yield from _python(method, f"{name}.{member}")


def _keys(kind):
    if inspect.isclass(kind) and issubclass(kind, BaseModel):
        for key, field in kind.model_fields.items():
            yield f"{kind.__name__}: {key}{' (required)' * field.is_required()}"
            yield from _keys(field.annotation)
    for inner in get_args(kind):
        yield from _keys(inner)
