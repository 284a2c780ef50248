"""Runs in which Pulumi saves its state only at the end.

Its own backends rewrite the whole state at every step, so a large run takes quadratic time. One that is killed without
having saved leaves the state behind the cluster. A tag on the stack tells the next run so.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from pulumi import automation as auto

from worldstack.automation.pulumi import engine
from worldstack.automation.pulumi.command import Stack
from worldstack.automation.pulumi.events import pulumi_errors
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.checks.owned import owned_objects
from worldstack.errors import warn
from worldstack.history.record import Record
from worldstack.k8s.objects.common import key_of

LARGE_RUN = 20
"""A run that changes this many instances is large."""

_TAG = "worldstack:unsaved"


def is_stale(stack: Stack) -> bool:
    """Whether the state may lack what an earlier run did."""
    return _TAG in stack.workspace.tags


def mark_stale(stack: auto.Stack) -> None:
    with pulumi_errors():
        stack.set_tag(_TAG, "true")


@contextmanager
def saving_state(stack: auto.Stack, *, only_at_end: bool, was_stale: bool) -> Iterator[None]:
    """`only_at_end` is safe for a run that makes no volume or password. After a stale state, the run must refresh."""
    if only_at_end:
        mark_stale(stack)
    with engine.variables(stack, **{engine.SKIP_CHECKPOINTS: str(only_at_end).lower()}):
        yield
    if only_at_end or was_stale:
        with pulumi_errors():
            stack.remove_tag(_TAG)


def warn_of_leftovers(stack: auto.Stack, record: Record) -> None:
    """Objects that a killed run made, and that no run has declared since. They may be worlds, so they stay."""
    known = {key_of(each["inputs"]) for each in engine.resources(stack) if each["type"].startswith("kubernetes:")}
    cluster = Cluster(record.context)
    live = owned_objects(cluster, record.namespace, record.owner_label)
    leftovers = {key_of(each) for each in live if "deletionTimestamp" not in each["metadata"]} - known
    if leftovers:
        warn(
            "A run that was killed left objects that the stack no longer declares. To remove them:\n"
            f"  {cluster.kubectl('delete', *sorted(leftovers), namespace=record.namespace)}"
        )
