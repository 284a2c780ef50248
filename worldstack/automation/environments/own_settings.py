"""What `env up --set` gives one environment."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from worldstack.errors import WorldstackError, refuse
from worldstack.field_paths import FieldPath, parse_path, with_value
from worldstack.inputs.settings import Settings
from worldstack.inputs.stack import StackConfig
from worldstack.validation import choose_from, validate

_SETTABLE = (*Settings.model_fields, "stopped", "purpose")
_TEXT_TABLES = ("env", "labels", "annotations", "node_selector", "requests", "limits")


def parse_setting(text: str) -> tuple[str, Any]:
    """A variable's value is text, whatever it looks like, unless it names a Secret. Any other value is YAML."""
    key, equals_sign, value = text.partition("=")
    if not equals_sign:
        raise WorldstackError("--set takes KEY=VALUE, such as MOTD=hello or shards.game.pool_size=2.")
    key = key.strip()
    if _is_text(_path(key), value):
        return key, value
    try:
        return key, yaml.safe_load(value)
    except (yaml.YAMLError, ValueError):
        raise WorldstackError(f"--set {key}: its value is not valid YAML.") from None


def _is_text(path: FieldPath, value: str) -> bool:
    if path[-1] in ("purpose", "image"):
        return True
    names_a_secret = re.match(r"\s*\{\s*secret\s*:", value)
    return len(path) > 1 and path[-2] in _TEXT_TABLES and not names_a_secret


def as_config(settings: Mapping[str, Any]) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for key, value in settings.items():
        config = with_value(config, _path(key), value)
    problems: list[str] = []
    valid = validate(StackConfig, config | {"tier": ""}, problems)
    refuse("--set", problems)
    assert valid
    return valid.model_dump(mode="json", exclude_unset=True, exclude={"tier"})


def updated(kept: Mapping[str, Any], given: Mapping[str, Any], unset: Iterable[str]) -> dict[str, Any]:
    result = {_canonical(key): value for key, value in {**kept, **given}.items()}
    for key in unset:
        if _canonical(key) not in result:
            raise WorldstackError(f'--unset: the environment has no "{key}". {choose_from(key, result)}')
        del result[_canonical(key)]
    return result


def _canonical(key: str) -> str:
    """One spelling for each path, so that a setting is replaced however it was typed."""
    steps = [f"[{step}]" if "." in step else f".{step}" for step in _path(key)]
    return "".join(steps).removeprefix(".")


def _path(key: str) -> FieldPath:
    """A name in capitals is short for that variable, on every shard."""
    try:
        path = ("shards", "*", "env", key) if re.fullmatch(r"[A-Z_][A-Z0-9_]*", key) else parse_path(key)
    except ValueError as error:
        raise WorldstackError(f"--set: {error}") from None
    if path[0] not in _SETTABLE:
        raise WorldstackError(f'--set: "{path[0]}" cannot be set for an environment. {choose_from(path[0], _SETTABLE)}')
    return path
