"""Turning a document into a model, with every problem told at once in the words of the file."""

import copy
import difflib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

Location = tuple[str | int, ...]
M = TypeVar("M", bound="Model")

_MARKERS = ("[key]", "[text]", "[secret]", "[table]", "[pulumi]")
_EXPECTED = {
    "int": "a whole number",
    "bool": "true or false",
    "list": "a list",
    "dict": "a table of keys and values",
    "model": "a table of keys and values",
}


@dataclass(frozen=True)
class _Unknown:
    """Takes the place of an unknown key's value, to carry the keys that were possible into the error."""

    known: Sequence[str]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        """Expand this model's shorter spellings, if it has any."""
        return data

    @model_validator(mode="before")
    @classmethod
    def _read(cls, data: Any) -> Any:
        data = cls.from_shorthand(data)
        if not isinstance(data, dict):
            return data
        known = list(cls.model_fields)
        return {key: value if key in known else _Unknown(known) for key, value in data.items()}

    @field_validator("*", mode="wrap")
    @classmethod
    def _not_misread(cls, written: Any, read: ValidatorFunctionWrapHandler) -> Any:
        """Pydantic takes true for 1, and 20270101 for seconds since 1970."""
        value = read(written)
        if isinstance(written, bool) and type(value) in (int, float):
            raise ValueError(f"{quoted(written)} is not a number.")
        if isinstance(value, datetime) and value.year < 2000:
            raise ValueError(f'{quoted(written)} is not a time, such as "2027-01-01" or "2027-01-01T12:00Z".')
        return value


class Switchable(Model):
    """A table with a key `enabled`, for which `true` or `false` is short."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"enabled": data} if isinstance(data, bool) else data


@dataclass(frozen=True)
class UnknownKey:
    location: Location
    suggestion: str | None

    def __str__(self) -> str:
        advice = f' Did you mean "{self.suggestion}"?' if self.suggestion else ""
        return f"{place(self.location)}: is not a setting.{advice}"


def validate(
    model: type[M],
    document: Any,
    problems: list[str],
    on_unknown: Callable[[UnknownKey], object] | None = None,
    stand_ins: Mapping[str, Any] | None = None,
) -> M | None:
    """Add the document's problems to `problems`, and return the model without the values at fault.

    The caller can then look for problems between values in the same run. `stand_ins` replace required keys that are
    at fault; the result is None if nothing valid remains. Unknown keys are problems unless `on_unknown` takes them.
    """
    document, reported = copy.deepcopy(document), False
    while True:
        try:
            return model.model_validate({**(stand_ins or {}), **document} if reported else document)
        except ValidationError as error:
            errors = error.errors()
        if unknown := [error for error in errors if isinstance(error["input"], _Unknown)]:
            errors = unknown
            for each in unknown:
                key = UnknownKey(_location(each), near_miss(str(each["loc"][-1]), each["input"].known))
                on_unknown(key) if on_unknown else problems.append(str(key))
        elif not reported:
            problems.extend(f"{place(_location(error))}: {_explain(error)}".removeprefix(": ") for error in errors)
            reported = True
        if not _drop(document, map(_location, errors)):
            return None


def given(model: BaseModel | None) -> dict[str, Any]:
    """The values that were written, without the defaults."""
    return model.model_dump(exclude_unset=True) if model else {}


def _fold(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(_fold)


def near_miss(word: str, choices: Iterable[str]) -> str | None:
    def bare(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower()))

    spellings = {bare(choice): choice for choice in choices}
    matches = difflib.get_close_matches(bare(word), spellings, n=1, cutoff=0.72)
    return spellings[matches[0]] if matches else None


def choose_from(word: str, choices: Iterable[str]) -> str:
    """The end of an error about `word`: the likely choice, or else all of them."""
    choices = list(choices)
    if match := near_miss(word, choices):
        return f'Did you mean "{match}"?'
    return f"Choose from: {', '.join(choices[:12])}{', ...' * (len(choices) > 12)}." if choices else "There are none."


def quoted(value: object) -> str:
    if isinstance(value, dict | list):
        return "a table" if isinstance(value, dict) else "a list"
    text = getattr(value, "text", None) or json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 100 else text[:97] + "..."


def place(location: Location) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).removeprefix(".")


def _location(error: ErrorDetails) -> Location:
    """Pydantic's location, without the markers that it adds for dictionary keys and for branches of a union."""
    return tuple(part for part in error["loc"] if part not in _MARKERS)


def _explain(error: ErrorDetails) -> str:
    kind, value = error["type"], error["input"]
    if kind == "missing":
        return "is missing."
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if value is None:
        return "has no value. Give it one, or remove the key."
    if kind == "literal_error":
        return f"{quoted(value)} must be {error['ctx']['expected']}.".replace("'", '"')
    if kind == "string_type":
        advice = "" if isinstance(value, dict | list) else " Put it in quotes."
        return f"{quoted(value)} is not text.{advice}"
    if expected := _EXPECTED.get(kind.partition("_")[0]):
        return f"{quoted(value)} is not {expected}."
    return f"{quoted(value)} {error['msg'].partition(' ')[2].replace('should', 'must')}."


def _drop(document: Any, locations: Iterable[Location]) -> bool:
    """Remove what each location names, or else the nearest value that holds it. False if there was nothing."""
    doomed: dict[tuple[int, str | int], Any] = {}
    for location in locations:
        value, found = document, None
        for part in location:
            if not (part in value if isinstance(value, dict) else isinstance(value, list) and isinstance(part, int)):
                break
            found, value = (value, part), value[part]
        if found:
            doomed[id(found[0]), found[1]] = found[0]
    # From the back, so that removing one item of a list does not move the next.
    for (_, part), holder in sorted(doomed.items(), key=lambda item: -item[0][1] if isinstance(item[0][1], int) else 0):
        del holder[part]
    return bool(doomed)
