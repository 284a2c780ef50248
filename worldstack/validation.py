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

_PYDANTIC_MARKERS = ("[key]", "[text]", "[secret]", "[table]", "[pulumi]")
_MOST_CHOICES = 12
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
    def _mark_unknown_keys(cls, data: Any) -> Any:
        data = cls.from_shorthand(data)
        if not isinstance(data, dict):
            return data
        known = list(cls.model_fields)
        return {key: value if key in known else _Unknown(known) for key, value in data.items()}

    @field_validator("*", mode="wrap")
    @classmethod
    def _refuse_loose_conversions(cls, written: Any, read: ValidatorFunctionWrapHandler) -> Any:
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
    document = copy.deepcopy(document)
    has_reported = False
    while True:
        attempt = {**(stand_ins or {}), **document} if has_reported else document
        try:
            return model.model_validate(attempt)
        except ValidationError as error:
            errors = error.errors()
        unknown = [error for error in errors if isinstance(error["input"], _Unknown)]
        if unknown:
            errors = unknown
            for key in map(_unknown_key, unknown):
                if on_unknown:
                    on_unknown(key)
                else:
                    problems.append(str(key))
        elif not has_reported:  # Later errors only follow from the values that were dropped.
            problems.extend(map(_problem, errors))
            has_reported = True
        if not _drop(document, map(_location, errors)):
            return None


def refuse_values(problems: Sequence[str]) -> None:
    """For a validator: raise one error with all of these sentences, if there are any."""
    if problems:
        raise ValueError(" ".join(problems))


def given(model: BaseModel | None) -> dict[str, Any]:
    """The values that were written, without the defaults."""
    return model.model_dump(exclude_unset=True) if model else {}


def _lowercase(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(_lowercase)


def near_miss(word: str, choices: Iterable[str]) -> str | None:
    def bare(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower()))

    spellings = {bare(choice): choice for choice in choices}
    matches = difflib.get_close_matches(bare(word), spellings, n=1, cutoff=0.72)
    return spellings[matches[0]] if matches else None


def choose_from(word: str, choices: Iterable[str]) -> str:
    """The end of an error about `word`: the likely choice, or else all of them."""
    choices = list(choices)
    if not choices:
        return "There are none."
    likely = near_miss(word, choices)
    if likely:
        return f'Did you mean "{likely}"?'
    if len(choices) > _MOST_CHOICES:
        choices = [*choices[:_MOST_CHOICES], "..."]
    return f"Choose from: {', '.join(choices)}."


def quoted(value: object) -> str:
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, list):
        return "a list"
    as_typed = getattr(value, "text", None)  # A number from a YAML file remembers its spelling.
    text = as_typed or json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 100 else text[:97] + "..."


def _unknown_key(error: ErrorDetails) -> UnknownKey:
    key = str(error["loc"][-1])
    return UnknownKey(_location(error), near_miss(key, error["input"].known))


def _problem(error: ErrorDetails) -> str:
    where = place(_location(error))
    return f"{where}: {_explain(error)}" if where else _explain(error)


def place(location: Location) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).removeprefix(".")


def _location(error: ErrorDetails) -> Location:
    """Pydantic's location, without the markers that it adds for dictionary keys and for branches of a union."""
    return tuple(part for part in error["loc"] if part not in _PYDANTIC_MARKERS)


def _explain(error: ErrorDetails) -> str:
    kind = error["type"]
    value = error["input"]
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
    expected = _EXPECTED.get(kind.partition("_")[0])
    if expected:
        return f"{quoted(value)} is not {expected}."
    predicate = error["msg"].partition(" ")[2]  # Such as "Input should be greater than 0", without its subject.
    return f"{quoted(value)} {predicate.replace('should', 'must')}."


def _drop(document: Any, locations: Iterable[Location]) -> bool:
    """Remove what each location names, or else the nearest value that holds it. False if there was nothing."""
    holders: dict[int, Any] = {}
    keys_by_holder: dict[int, set[Any]] = {}
    for location in locations:
        found = _nearest(document, location)
        if found:
            holder, key = found
            holders[id(holder)] = holder
            keys_by_holder.setdefault(id(holder), set()).add(key)
    for identity, holder in holders.items():
        keys = list(keys_by_holder[identity])
        if isinstance(holder, list):
            keys.sort(reverse=True)  # From the back, so that removing one item does not move the next.
        for key in keys:
            del holder[key]
    return bool(holders)


def _nearest(document: Any, location: Location) -> tuple[Any, str | int] | None:
    """The last table or list on the way to `location` that has the next step, and that step."""
    found = None
    value = document
    for step in location:
        is_key = isinstance(value, dict) and step in value
        is_position = isinstance(value, list) and isinstance(step, int)
        if not (is_key or is_position):
            break
        found = (value, step)
        value = value[step]
    return found
