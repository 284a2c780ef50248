"""Printing what is inside saved worlds. Any text in a world may have been typed by a player."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from worldstack.cli.common import print_table
from worldstack.keeper.formats.backups import shown_time
from worldstack.keeper.formats.inspection import EntityChange, Save, WorldChanges, WorldContents
from worldstack.keeper.formats.text import printable

_MORE = "There are more. Raise --limit, or narrow it down with --find."


def contents_as_json(world: WorldContents) -> dict[str, Any]:
    found = [asdict(each) for each in world.found]
    return {"instance": world.instance, **_save_as_json(world.save), "found": found, "has_more": world.has_more}


def changes_as_json(world: WorldChanges) -> dict[str, Any]:
    return asdict(world) | {"before": _save_as_json(world.before), "after": _save_as_json(world.after)}


def print_contents(worlds: Sequence[WorldContents], is_search: bool) -> None:
    for index, world in enumerate(worlds):
        if index:
            print()
        _say(f"{world.instance}: {_heading(world.save)}")
        if not world.save.census:
            continue
        if is_search:
            _print_found(world)
        else:
            counts = world.save.census.components
            rows = [(name, f"{each.entities:,}", f"{each.size:,}") for name, each in counts.items()]
            print_table([("COMPONENT", "ENTITIES", "BYTES"), *rows])


def print_changes(worlds: Sequence[WorldChanges]) -> None:
    for index, world in enumerate(worlds):
        if index:
            print()
        _say(f"{world.instance}, before: {_heading(world.before)}")
        _say(f"{world.instance}, after: {_heading(world.after)}")
        if not world.components:
            print("No component of any entity has changed.")
            continue
        rows = [(name, f"{it.gained:,}", f"{it.lost:,}", f"{it.changed:,}") for name, it in world.components.items()]
        print_table([("COMPONENT", "GAINED", "LOST", "CHANGED"), *rows])
        for entity in world.entities:
            _print_change(entity)
        if world.has_more:
            print(_MORE)


def _print_found(world: WorldContents) -> None:
    if not (world.found or world.has_more):
        print("No entity contains that text.")
    for entity in world.found:
        print(f"entity {entity.id}")
        for name, value in entity.components.items():
            _say(f"  {name} {_as_text(value)}")
    if world.has_more:
        print(_MORE)


def _print_change(entity: EntityChange) -> None:
    print(f"entity {entity.id}")
    for name in sorted(entity.before.keys() | entity.after.keys()):
        for sign, values in (("-", entity.before), ("+", entity.after)):
            if name in values:
                _say(f"{sign} {name} {_as_text(values[name])}")


def _heading(save: Save) -> str:
    census = save.census
    if not census:
        return "nothing has been saved"
    size = f"{census.entities:,} {'entity' if census.entities == 1 else 'entities'} in {census.size:,} bytes"
    saver = f", by {save.image}" if save.image else ""
    return f"{size}, saved at tick {census.tick}, {shown_time(census.time)}{saver}"


def _save_as_json(save: Save) -> dict[str, Any]:
    census = save.census
    if not census:
        return {"image": save.image, "tick": None, "time": None, "size": 0, "entities": 0, "components": {}}
    components = {name: {"entities": each.entities, "size": each.size} for name, each in census.components.items()}
    return {
        "image": save.image,
        "tick": census.tick,
        "time": shown_time(census.time),
        "size": census.size,
        "entities": census.entities,
        "components": components,
    }


def _as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _say(line: str) -> None:
    print(printable(line))
