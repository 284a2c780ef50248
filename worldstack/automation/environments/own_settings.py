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
    key, is_whole, value = text.partition("=")
    if not is_whole:
        raise WorldstackError("--set takes KEY=VALUE, such as MOTD=hello or shards.game.pool_size=2.")
    path = _path(key := key.strip())
    is_text = path[-2:-1] and path[-2] in _TEXT_TABLES and not re.match(r"\s*\{\s*secret\s*:", value)
    try:
        return key, value if is_text or path[-1] in ("purpose", "image") else yaml.safe_load(value)
    except (yaml.YAMLError, ValueError):
        raise WorldstackError(f"--set {key}: its value is not valid YAML.") from None


def as_config(settings: Mapping[str, Any]) -> dict[str, Any]:
    config, problems = dict[str, Any](), list[str]()
    for key, value in settings.items():
        config = with_value(config, _path(key), value)
    valid = validate(StackConfig, config | {"tier": ""}, problems)
    refuse("--set", problems)
    assert valid
    return valid.model_dump(mode="json", exclude_unset=True, exclude={"tier"})


def updated(kept: Mapping[str, Any], given: Mapping[str, Any], unset: Iterable[str]) -> dict[str, Any]:
    result = {_spelt(key): value for key, value in {**kept, **given}.items()}
    for key in unset:
        if result.pop(_spelt(key), None) is None:
            raise WorldstackError(f'--unset: the environment has no "{key}". {choose_from(key, result)}')
    return result


def _spelt(key: str) -> str:
    return "".join(f"[{step}]" if "." in step else f".{step}" for step in _path(key))[1:]


def _path(key: str) -> FieldPath:
    """A name in capitals is short for that variable, on every shard."""
    try:
        path = ("shards", "*", "env", key) if re.fullmatch(r"[A-Z_][A-Z0-9_]*", key) else parse_path(key)
    except ValueError as error:
        raise WorldstackError(f"--set: {error}") from None
    if path[0] not in _SETTABLE:
        raise WorldstackError(f'--set: "{path[0]}" cannot be set for an environment. {choose_from(path[0], _SETTABLE)}')
    return path
