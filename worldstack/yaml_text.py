"""Writing YAML that every reader takes the same way."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import yaml

_NESTED, _NOTHING = (dict, list), object()
_NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)+")
"""What differs from one instance to the next. No reader takes it for anything but text."""


class _Dumper(yaml.CSafeDumper):
    """Also quotes the text that only other readers would take for a boolean or a number."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = '"' if re.search("[\x85\u2028\u2029]", text) else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_implicit_resolver("!other", re.compile(r"([yYnN]|[-+.]?[0-9][0-9a-fA-FoOxX_.+-]*)$"), None)
_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_multi_representer(int, _Dumper.represent_int)
_Dumper.add_multi_representer(float, lambda dumper, number: dumper.represent_float(float(number)))


def to_yaml(documents: Iterable[dict[str, Any]], sort_keys: bool = False) -> str:
    """PyYAML spells each distinct key and value once, and we nest them. A pool repeats nearly all of its lines."""

    def add(value: Any, start: str, indent: str, lines: list[str]) -> list[str]:
        """`start` takes the place of the indent on the first line, and has the dashes of the lists around it."""
        if isinstance(value, dict):
            for key, child in sorted(value.items()) if sort_keys else value.items():
                if not isinstance(child, _NESTED):
                    lines.append(_line(start, key, child))
                elif child:
                    lines.append(_line(start, key, _NOTHING))
                    add(child, deeper := indent + "  " if isinstance(child, dict) else indent, deeper, lines)
                else:
                    lines.append(_line(start, key, type(child)))
                start = indent
        else:
            for child in value:
                if not isinstance(child, _NESTED):
                    lines.append(_line(start, _NOTHING, child))
                elif child:
                    add(child, start + "- ", indent + "  ", lines)
                else:
                    lines.append(_line(start, _NOTHING, type(child)))
                start = indent
        return lines

    return "---\n".join("".join(add(each, "", "", [])) or "{}\n" for each in documents)


@lru_cache(maxsize=4096, typed=True)
def _line(start: str, key: object, value: object) -> str:
    """An entry of a table, an item of a list if there is no key, or a heading if there is no value."""
    text = ("-" if key is _NOTHING else _key(key)) + ("\n" if value is _NOTHING else _value(value))
    return start + re.sub(r"\n(?=.)", "\n" + " " * len(start), text)


@lru_cache(maxsize=4096, typed=True)
def _key(key: object) -> str:
    return _dumped({key: None}).removesuffix(" null\n")


@lru_cache(maxsize=4096, typed=True)
def _value(value: object) -> str:
    """`dict` and `list` stand for empty ones, which cannot be cached."""
    if isinstance(value, str) and _NAME.fullmatch(value):
        return f" {value}\n"
    return _dumped([value() if isinstance(value, type) else value, None])[1:].rpartition("- null\n")[0]


def _dumped(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, width=1 << 20, allow_unicode=True)
