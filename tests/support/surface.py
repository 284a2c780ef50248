"""Everything that a user's program or file can name, a line each: `owner: member`, and whether it is required."""

import enum
import inspect
from importlib import import_module
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from typer.main import get_command

from worldstack.cli.app import app

_REQUIRED = " (required)"


def surface(*files):
    """`files` are the models of the files that people write."""
    lines = set(_commands(get_command(app), "worldstack"))
    for module in map(import_module, ("worldstack", "worldstack.components", "worldstack.automation")):
        for name in module.__all__:
            lines |= set(_python(getattr(module, name), module.__name__, name))
    return lines.union(*map(_keys, files))


def breaks(promised, offered):
    """What has gone, and what is now required of something that existed."""
    gone = {line for line in promised - offered if line.removesuffix(_REQUIRED) not in offered}
    owners = {line.partition(": ")[0] for line in promised}
    demanded = {line for line in offered - promised if line.endswith(_REQUIRED) and line.partition(": ")[0] in owners}
    return {f"gone: {line}" for line in gone} | {f"new: {line}" for line in demanded}


def _commands(command, words):
    yield f"{words}: --help"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        for name in [f"argument {arguments.index(each)}"] if each in arguments else each.opts + each.secondary_opts:
            yield f"{words}: {name}{_REQUIRED * each.required}"
            if isinstance(kind := each.type_descriptor.annotation, enum.EnumType):
                yield from (f"{words}: {name} = {choice.value}" for choice in kind)
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{words} {name}")


def _python(value, owner, name):
    yield f"{owner}: {name}"
    path = f"{owner}.{name}"
    if inspect.isclass(value) and issubclass(value, BaseModel):
        yield from _keys(value)
    elif inspect.isroutine(value) or (inspect.isclass(value) and not issubclass(value, Exception | enum.Enum)):
        yield f"{path}: ()"
        parameters = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
        for position, each in enumerate(parameters):
            is_required = each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
            yield f"{path}: ({each.name}){_REQUIRED * is_required}"
            if each.kind is each.POSITIONAL_OR_KEYWORD:
                yield f"{path}: ({each.name} at {position})"
    for base in inspect.getmro(value) if inspect.isclass(value) else ():
        if base.__module__.startswith("worldstack"):
            for member in vars(base) | inspect.get_annotations(base):
                if not member.startswith(("_", "model_")):
                    yield from _python(getattr(value, member, None), path, member)


def _keys(kind):
    if inspect.isclass(kind) and issubclass(kind, BaseModel):
        for key, field in kind.model_fields.items():
            yield f"{kind.__name__}: {key}{_REQUIRED * field.is_required()}"
            yield from (f"{kind.__name__}: {key} = {choice}" for choice in _choices(field.annotation))
            yield from _keys(field.annotation)
    for inner in get_args(kind):
        yield from _keys(inner)


def _choices(kind):
    inside = get_args(kind)
    return inside if get_origin(kind) is Literal else [choice for each in inside for choice in _choices(each)]
