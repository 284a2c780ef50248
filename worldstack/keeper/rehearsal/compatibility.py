"""Whether a release would read a world rightly, as far as two descriptions and the world's census can tell.

These are pure. A rehearsal asks them of every world, and so does a restore or a fork.
"""

from collections.abc import Iterator
from typing import NamedTuple

from worldstack.keeper.formats.description import Description
from worldstack.keeper.formats.saved_world import Census, ComponentCount
from worldstack.keeper.rehearsal.fields import field_findings
from worldstack.keeper.rehearsal.findings import Finding, named

_FORMAT_NAMES = {"archetypes": "v0.16.8 or earlier", "entities": "v0.16.9 or later"}


class Release(NamedTuple):
    image: str
    description: Description | None


def format_findings(census: Census, opener: Description) -> list[Finding]:
    is_arranged_alike = census.arrangement == opener.arrangement or not census.components
    if is_arranged_alike and census.format == opener.format:
        return []
    saved = f"format {census.format} of World Engine {_FORMAT_NAMES[census.arrangement]}"
    read = f"format {opener.format} of {_FORMAT_NAMES[opener.arrangement]}"
    return [
        Finding(
            f"the world is saved in {saved}, and the release's engine has {read}.",
            "Neither reads the other's. Stay on the engine that saved it, or stop the instance and reset its world.",
            "format",
        )
    ]


def unregistered_findings(census: Census, opener: Description) -> list[Finding]:
    """The older engines fail on a component that any entity has ever had, and the later ones on one that any has."""
    needed = census.components.keys() if census.arrangement == "archetypes" else census.held_components
    missing = sorted(needed - opener.components.keys())
    if not missing:
        return []
    return [
        Finding(
            f"the release does not register {named(missing)}, which the world has, so it cannot restore the world.",
            "Keep that component registered under its old name, in a system that may do nothing else.",
        )
    ]


def silent_findings(census: Census, saver: Release, opener: Release, is_going_back: bool = False) -> list[Finding]:
    """The changes with which the engine restores the world without an error, and gets it wrong.

    An earlier release lacks the fields that were added since. With `is_going_back` that is no finding here, and the
    caller must see whether any saved value is lost.
    """
    assert opener.description
    findings = list(_number_findings(census, saver, opener))
    if saver.description:
        for name in sorted(census.held_components & saver.description.components.keys()):
            old = saver.description.components[name]
            new = opener.description.components.get(name, old)
            findings += field_findings(name, old, new, is_going_back)
    return findings


def can_go_back(new: Release, old: Release) -> bool:
    """Whether the old release would read any world of the new one's rightly, or fail on a new component."""
    assert new.description
    if not old.description:
        return False
    census = fullest_census(new.description)
    return not (format_findings(census, old.description) or silent_findings(census, new, old))


def needs_description_of_saver(census: Census, opener: Description) -> bool:
    """A value can land in the wrong field only where there are two. Any other loss shows when the release saves."""
    components = [opener.components[name] for name in census.held_components if name in opener.components]
    return any(len(fields) > 1 for each in components for fields in each.messages.values())


def undescribed_finding(image: str, opener: Release) -> Finding:
    saver = image or "the release that saved the world"
    return Finding(
        f"{saver} has never been rehearsed, so it is not known whether a component's fields have changed since.",
        "Deploy once with that image, which has it described. Or compare the two releases' components yourself.",
        "unknown-fields",
        change=opener.image,
    )


def fullest_census(description: Description) -> Census:
    """What a release may save: a world with every component that it has."""
    components = {}
    for name, component in description.components.items():
        numbers = [] if component.number is None else [component.number]
        components[name] = ComponentCount(entities=1, size=0, numbers=numbers)
    return Census(
        tick=0,
        time=0,
        size=0,
        format=description.format,
        arrangement=description.arrangement,
        entities=1,
        components=components,
    )


def _number_findings(census: Census, saver: Release, opener: Release) -> Iterator[Finding]:
    """An archetype that is empty counts too, since the game would put new entities into it."""
    assert opener.description
    components = opener.description.components
    saved = {name: count.numbers for name, count in census.components.items() if count.numbers and name in components}
    if not saved or opener.description.arrangement != "archetypes":
        return
    if any(components[name].number is None for name in saved):
        if saver != opener:
            yield _unknown_numbers(opener)
        return

    old_components = saver.description.components if saver.description else {}
    shifts = []
    for name in sorted(saved, key=saved.__getitem__):
        new = components[name].number
        old = [number for number in saved[name] if number != new]
        # A world that an earlier release has numbered wrongly is no fault of a release that changes nothing.
        is_unchanged = name in old_components and old_components[name].number == new
        if old and not is_unchanged:
            shifts.append(f"{name} from {old[0]} to {new}")
    if shifts:
        yield _shifted_numbers(shifts, sorted(components.keys() - (old_components or saved).keys()))


def _shifted_numbers(shifts: list[str], new_names: list[str]) -> Finding:
    way_out = "The engine numbers components in the order in which systems first mention them. "
    if new_names:
        way_out += f"Mention {named(new_names)} only after all the others: in the last system that is registered."
    else:
        way_out += "Keep the old order, for example with a first system that mentions every component and does nothing."
    cause = f"the release renumbers {named(shifts)}, so the game would not find the entities that have them."
    return Finding(cause, way_out, "numbers", change=str(shifts))


def _unknown_numbers(opener: Release) -> Finding:
    return Finding(
        "the order of the release's components could not be read from its engine, and may have changed.",
        "The entrypoint must be the engine, or must exec it, and the node must let a process read its child's memory.",
        "unknown-numbers",
        change=opener.image,
    )
