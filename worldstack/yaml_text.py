"""Writing YAML that every reader takes the same way."""

import io
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import yaml

_TEXT = "tag:yaml.org,2002:str"
_MAPPING, _END_OF_MAPPING = yaml.MappingStartEvent(None, None, True), yaml.MappingEndEvent()
_LIST, _END_OF_LIST = yaml.SequenceStartEvent(None, None, True), yaml.SequenceEndEvent()


class _Scalars(yaml.SafeDumper):
    """Also quotes the text that only other readers would take for a boolean or a number."""


_Scalars.add_implicit_resolver("!other", re.compile(r"([yYnN]|[-+.]?[0-9][0-9a-fA-FoOxX_.+-]*)$"), None)
_Scalars.add_multi_representer(int, _Scalars.represent_int)
_Scalars.add_multi_representer(float, lambda dumper, number: dumper.represent_float(float(number)))


def to_yaml(documents: Iterable[Any], sort_keys: bool = False) -> str:
    """From events, since `yaml.dump` works out how to spell each scalar anew, and a pool repeats nearly all of them."""

    def add(value: Any, events: list[yaml.Event]) -> list[yaml.Event]:
        if isinstance(value, dict):
            events.append(_MAPPING)
            for key in sorted(value) if sort_keys else value:
                events.append(_scalar(key))
                add(value[key], events)
            events.append(_END_OF_MAPPING)
        elif isinstance(value, list):
            events.append(_LIST)
            for item in value:
                add(item, events)
            events.append(_END_OF_LIST)
        else:
            events.append(_scalar(value))
        return events

    def stream() -> Iterator[yaml.Event]:
        yield yaml.StreamStartEvent()
        for document in documents:
            yield from add(document, [yaml.DocumentStartEvent()])
            yield yaml.DocumentEndEvent()
        yield yaml.StreamEndEvent()

    text: str = yaml.emit(stream(), Dumper=yaml.CSafeDumper, width=1 << 20, allow_unicode=True)
    return text


@lru_cache(maxsize=4096, typed=True)
def _scalar(value: object) -> yaml.ScalarEvent:
    dumper: Any = _Scalars(io.StringIO())
    node = dumper.represent_data(value)
    may_be_plain = dumper.resolve(yaml.ScalarNode, node.value, (True, False)) == node.tag
    style = "|" if "\n" in node.value else None
    return yaml.ScalarEvent(None, node.tag, (may_be_plain, node.tag == _TEXT), node.value, style=style)
