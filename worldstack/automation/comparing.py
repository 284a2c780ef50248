"""Comparing a deployed stack with its files."""

from typing import TYPE_CHECKING

from worldstack.automation.finding import find_sources
from worldstack.errors import warn
from worldstack.history.record import seeded_images
from worldstack.inputs.project import Project
from worldstack.planning.plan import plan

if TYPE_CHECKING:
    from worldstack.cluster.checks.diff import Comparison


def diff(
    project: Project,
    stack: str,
    only: str | None = None,
    *,
    drift: bool = False,
    primary: bool = False,
    tag: str | None = None,
) -> "Comparison":
    """`only` is a pattern for `Kind/name`. The other arguments are the command's flags."""
    sources = find_sources(project, stack, tag)  # A mistake is told before the slow imports.
    from worldstack.cluster.api.client import Cluster
    from worldstack.cluster.checks.diff import compare, deployed_given_tag

    cluster = Cluster(sources.tier.context)
    planned = plan(sources.remembering(deployed_given_tag(cluster, sources)))
    seeded = seeded_images(planned)
    if tag and seeded:
        warn(f"The tag has no effect on {', '.join(seeded)} once deployed: a seeded image is another writer's.")
    return compare(cluster, planned, only, drift=drift, primary=primary)
