"""Writing YAML that every reader takes the same way.

PyYAML spells each key and value, and we only nest them. Its C dumper still walks every value in Python, and takes
twelve times as long over a large pool. A test holds the two to the same text.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import yaml

_LATER_LINE = re.compile(r"\n(?=.)")
_HYPHENATED_NAME = re.compile(r"(?!.{64})[a-z][a-z0-9]*(-[a-z0-9]+)+")
"""Such names differ from one instance to the next, so no cache helps. They never need quotes."""
_UNUSUAL_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
_BOOLEAN_OR_NUMBER_ELSEWHERE = re.compile(r"([yYnN]|[-+]?[._]*[0-9][0-9a-fA-FoOxX_.+-]*)$")

# With `typed`, since True, 1 and 1.0 are equal, and are spelt differently.
_cached = lru_cache(maxsize=4096, typed=True)


class _Dumper(yaml.CSafeDumper):
    """Also quotes the text that only other readers would take for a boolean or a number."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None
        if _UNUSUAL_LINE_BREAK.search(text):
            style = '"'
        elif "\n" in text:
            style = "|"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_implicit_resolver("!other", _BOOLEAN_OR_NUMBER_ELSEWHERE, None)
_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_multi_representer(int, _Dumper.represent_int)
_Dumper.add_multi_representer(float, lambda dumper, number: dumper.represent_float(float(number)))


def to_yaml(documents: Iterable[dict[str, Any]], sort_keys: bool = False) -> str:
    writer = _Writer(sort_keys)
    # The list keeps every document alive, or a later one could get the `id` of an earlier one.
    for document in list(documents):
        writer.lines.append("---\n")
        if document:
            writer.write(document, "")
        else:
            writer.lines.append("{}\n")
    return "".join(writer.lines).removeprefix("---\n")


def dumped_by_pyyaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, width=1 << 20, allow_unicode=True, sort_keys=False)


class _Writer:
    """A pool's objects share most of their parts. The lines of a part that was written before are copied."""

    def __init__(self, sort_keys: bool) -> None:
        self.lines: list[str] = []
        self._sort_keys = sort_keys
        self._written: dict[tuple[int, str], slice] = {}

    def write(self, collection: dict[Any, Any] | list[Any], prefix: str) -> None:
        """`prefix` begins the first line. It is the indent, with the dashes of any lists that start on that line."""
        identity = (id(collection), prefix)
        earlier = self._written.get(identity)
        if earlier:
            self.lines.extend(self.lines[earlier])
            return
        first_line = len(self.lines)
        if isinstance(collection, dict):
            self._write_table(collection, prefix)
        else:
            self._write_list(collection, prefix)
        self._written[identity] = slice(first_line, len(self.lines))

    def _write_table(self, table: dict[Any, Any], prefix: str) -> None:
        indent = " " * len(prefix)
        entries = sorted(table.items()) if self._sort_keys else table.items()
        for key, value in entries:
            if not isinstance(value, (dict, list)):
                self.lines.append(_entry(prefix, key, value))
            elif not value:
                self.lines.append(_heading(prefix, key).removesuffix("\n") + f" {_empty(value)}\n")
            else:
                self.lines.append(_heading(prefix, key))
                self.write(value, indent + "  " if isinstance(value, dict) else indent)
            prefix = indent

    def _write_list(self, items: list[Any], prefix: str) -> None:
        indent = " " * len(prefix)
        for item in items:
            if not isinstance(item, (dict, list)):
                self.lines.append(_item(prefix, item))
            elif not item:
                self.lines.append(f"{prefix}- {_empty(item)}\n")
            else:
                self.write(item, prefix + "- ")
            prefix = indent


def _empty(collection: object) -> str:
    return "{}" if isinstance(collection, dict) else "[]"


@_cached
def _entry(prefix: str, key: object, value: object) -> str:
    return _indented(prefix, _spelt_key(key) + _spelt_value(value))


@_cached
def _heading(prefix: str, key: object) -> str:
    return _indented(prefix, _spelt_key(key) + "\n")


@_cached
def _item(prefix: str, value: object) -> str:
    return _indented(prefix, "-" + _spelt_value(value))


def _indented(prefix: str, text: str) -> str:
    return prefix + _LATER_LINE.sub("\n" + " " * len(prefix), text)


@_cached
def _spelt_key(key: object) -> str:
    """With its colon."""
    if isinstance(key, str) and _HYPHENATED_NAME.fullmatch(key):
        return f"{key}:"
    return dumped_by_pyyaml({key: None}).rpartition(" null\n")[0]


@_cached
def _spelt_value(value: object) -> str:
    """With the space before it, and the end of its last line."""
    if isinstance(value, str) and _HYPHENATED_NAME.fullmatch(value):
        return f" {value}\n"
    # Without a second item, PyYAML would mark the end of the document after some texts.
    return dumped_by_pyyaml([value, None]).removeprefix("-").rpartition("- null\n")[0]
