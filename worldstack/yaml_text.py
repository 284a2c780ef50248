"""Writing YAML that every reader takes the same way."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import yaml

_NESTED, _NOTHING = (dict, list), object()
_LATER_LINE = re.compile(r"\n(?=.)")
_NAME = re.compile(r"(?!.{64})[a-z][a-z0-9]*(-[a-z0-9]+)+")
"""What differs from one instance to the next. No reader takes it for anything but text."""


class _Dumper(yaml.CSafeDumper):
    """Also quotes the text that only other readers would take for a boolean or a number."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = '"' if re.search("[\x85\u2028\u2029]", text) else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_implicit_resolver("!other", re.compile(r"([yYnN]|[-+]?[._]*[0-9][0-9a-fA-FoOxX_.+-]*)$"), None)
_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_multi_representer(int, _Dumper.represent_int)
_Dumper.add_multi_representer(float, lambda dumper, number: dumper.represent_float(float(number)))


def to_yaml(documents: Iterable[dict[str, Any]], sort_keys: bool = False) -> str:
    """PyYAML spells each distinct key and value once, and we nest them. A pool's objects share most of their parts."""
    lines: list[str] = []
    written: dict[tuple[int, str], slice] = {}

    def add(value: Any, start: str) -> None:
        """`start` begins the first line, and has the dashes of the lists around it."""
        if earlier := written.get(identity := (id(value), start)):
            lines.extend(lines[earlier])
            return
        first, indent = len(lines), " " * len(start)
        if isinstance(value, dict):
            for key, child in sorted(value.items()) if sort_keys else value.items():
                if not isinstance(child, _NESTED):
                    lines.append(_line(start, key, child))
                elif child:
                    lines.append(_line(start, key, _NOTHING))
                    add(child, indent + "  " if isinstance(child, dict) else indent)
                else:
                    lines.append(_line(start, key, type(child)))
                start = indent
        else:
            for child in value:
                if not isinstance(child, _NESTED):
                    lines.append(_line(start, _NOTHING, child))
                elif child:
                    add(child, start + "- ")
                else:
                    lines.append(_line(start, _NOTHING, type(child)))
                start = indent
        written[identity] = slice(first, len(lines))

    for document in list(documents):  # All are kept, or a later one could get an earlier one's id.
        lines.append("---\n" if document else "---\n{}\n")
        add(document, "")
    return "".join(lines).removeprefix("---\n")


@lru_cache(maxsize=4096, typed=True)
def _line(start: str, key: object, value: object) -> str:
    """An entry of a table, an item of a list if there is no key, or a heading if there is no value."""
    text = ("-" if key is _NOTHING else _key(key)) + ("\n" if value is _NOTHING else _value(value))
    return start + _LATER_LINE.sub("\n" + " " * len(start), text)


@lru_cache(maxsize=4096, typed=True)
def _key(key: object) -> str:
    if isinstance(key, str) and _NAME.fullmatch(key):
        return f"{key}:"
    return _dumped({key: None}).rpartition(" null\n")[0]


@lru_cache(maxsize=4096, typed=True)
def _value(value: object) -> str:
    """`dict` and `list` stand for empty ones, which cannot be cached."""
    if isinstance(value, str) and _NAME.fullmatch(value):
        return f" {value}\n"
    return _dumped([value() if isinstance(value, type) else value, None])[1:].rpartition("- null\n")[0]


def _dumped(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, width=1 << 20, allow_unicode=True)
