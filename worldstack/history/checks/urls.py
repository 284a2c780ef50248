"""Whether another stack serves this stack's URLs already.

A router serves the first of two equal routes and says nothing, so every player would reach the same stack.
"""

from collections.abc import Iterable

from worldstack.history.routes import hosts_and_paths
from worldstack.k8s.objects.common import OWNER_LABEL, Manifest
from worldstack.planning.plan import Plan

Url = tuple[str, str]
"""A host and a path."""


def urls_of(objects: Iterable[Manifest]) -> set[Url]:
    return {(host, path.rstrip("/")) for manifest in objects for host, path in hosts_and_paths(manifest)}


def taken_url_errors(plan: Plan, routes: Iterable[Manifest]) -> list[str]:
    """Only the first is told, since they all have one cause."""
    ours = urls_of(plan.objects)
    ours_and_prefixes = _with_prefixes(ours)
    for route in routes:
        metadata = route["metadata"]
        if metadata.get("labels", {}).get(OWNER_LABEL) == plan.owner:
            continue
        theirs = urls_of([route])
        shared = (theirs & ours_and_prefixes) or (ours & _with_prefixes(theirs))
        if shared:
            host, path = min(shared)
            return [
                f"{host}{path} is already served by {route['kind']} {metadata['namespace']}/{metadata['name']}. "
                "Give this stack another host, or put {stack} in the tier's."
            ]
    return []


def _with_prefixes(urls: set[Url]) -> set[Url]:
    """A gate's route overlaps an instance's own, which is longer. A route for a whole host is no conflict."""
    found = set(urls)
    for host, path in urls:
        for position, character in enumerate(path):
            if character == "/" and position > 0:
                found.add((host, path[:position]))
    return found
