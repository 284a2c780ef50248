"""One Go file, parsed as far as it is asked for."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import tree_sitter_go
from tree_sitter import Language, Node, Parser

from worldstack.inputs.go.files import read_source

STRINGS = ("interpreted_string_literal", "raw_string_literal")
_GO = Language(tree_sitter_go.language())
_AFTER_IMPORTS = re.compile(rb"^(func|type|const|var) ", re.MULTILINE)
_RUN_OF_NUMBERS = re.compile(rb"(?:\b\d\w*,\s*){32,1000}")
_CONSTRAINT = re.compile(r"//go:build (.*)")
_OTHER_SYSTEMS = ("android", "darwin", "freebsd", "ios", "js", "netbsd", "openbsd", "wasip1", "wasm", "windows")
_TAGS_OF_A_BUILD = ("linux", "unix", "gc", "amd64", "arm64")


class GoFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.source = read_source(path)

    @cached_property
    def root(self) -> Node:
        """Without the bytes of packed assets, each of which would take a node. Every line keeps its number."""
        return _parse(_RUN_OF_NUMBERS.sub(lambda run: b"\n" * run[0].count(b"\n"), self.source))

    @cached_property
    def _header(self) -> Node:
        end = _AFTER_IMPORTS.search(self.source)
        return _parse(self.source[: end.start()] if end else self.source)

    @cached_property
    def imports(self) -> list[tuple[str, str]]:
        """The name by which the file knows each package, and that package's path."""
        found = []
        for spec in descendants(self._header, "import_spec"):
            path = text_of(spec.child_by_field_name("path"))[1:-1]
            name = text_of(spec.child_by_field_name("name")) or path.rpartition("/")[2]
            found.append((name, path))
        return found

    @property
    def is_built(self) -> bool:
        """Whether a build for Linux has it, with no cgo and no tags of the user's."""
        _, *suffixes = self.path.stem.split("_")
        if set(suffixes[-2:]) & set(_OTHER_SYSTEMS):
            return False
        for comment in self._header.children:
            if constraint := _CONSTRAINT.match(text_of(comment)):
                with_any_version = re.sub(r"go1\.\d+", "gc", constraint[1])
                condition, *_ = parts_of(_parse(f"({with_any_version})\n".encode()))
                return _holds(condition)
        return True


def _parse(source: bytes) -> Node:
    return Parser(_GO).parse(source).root_node


def _holds(condition: Node) -> bool:
    """A build constraint is also an expression of Go."""
    if condition.type == "identifier":
        return text_of(condition) in _TAGS_OF_A_BUILD
    results = [_holds(each) for each in parts_of(condition)]
    operator = text_of(condition.child_by_field_name("operator"))
    if operator == "!":
        return not all(results)
    if operator == "||":
        return any(results)
    return all(results)


def text_of(node: Node | None) -> str:
    if node is None or node.text is None:
        return ""
    return node.text.decode(errors="replace")


def parts_of(node: Node | None) -> list[Node]:
    """Its children, without punctuation and comments."""
    if node is None:
        return []
    return [each for each in node.named_children if each.type != "comment"]


def descendants(node: Node, *types: str) -> Iterator[Node]:
    """In the order of the file."""
    pending = [node]
    while pending:
        current = pending.pop()
        if current.type in types:
            yield current
        pending += reversed(current.named_children)


def ancestors(node: Node) -> Iterator[Node]:
    while node.parent:
        node = node.parent
        yield node
