"""Replacing worlds. We only leave a request and restart the instance; its boot guard does the rest.

So no writer can be running, nothing is scaled that Pulumi or Argo CD would scale back, and a run that is killed
has either asked or not.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime

from worldstack.errors import WorldstackError
from worldstack.keeper.checkpoints import Checkpoint
from worldstack.operations.checkpoints import choose
from worldstack.operations.deployed import Report
from worldstack.operations.toolbox import Toolbox


def checkpoints_to_restore(toolbox: Toolbox, instances: Sequence[str], to: int | datetime) -> list[Checkpoint]:
    if isinstance(to, int) and len(instances) > 1:
        raise WorldstackError("Each instance numbers its own checkpoints. Name one instance, or give a time.")
    found = toolbox.checkpoints()
    return [choose(found, instance, to) for instance in instances]


def restore(toolbox: Toolbox, checkpoints: Sequence[Checkpoint], report: Report) -> None:
    with replacing(toolbox, [each.instance for each in checkpoints], report):
        for checkpoint in checkpoints:
            toolbox.request_restore(checkpoint)


def reset(toolbox: Toolbox, instances: Sequence[str], report: Report) -> None:
    with replacing(toolbox, instances, report):
        for instance in instances:
            toolbox.request_reset(instance)


def fork(source: Toolbox, target: Toolbox, instances: Sequence[str], report: Report) -> None:
    with replacing(target, instances, report):
        for instance in instances:
            with tempfile.TemporaryFile() as world:
                source.export(instance, world)
                if world.tell():
                    target.request_import(instance, world, source.game.image(instance))
                else:
                    target.request_reset(instance)


@contextmanager
def withdrawn_on_failure(toolbox: Toolbox, instances: Sequence[str]) -> Iterator[None]:
    """A request left behind would replace a world at its next start, however much later that is."""
    try:
        yield
    except (WorldstackError, KeyboardInterrupt):
        with suppress(WorldstackError):  # Then NATS is down, and `status` tells of the requests once it is back.
            toolbox.withdraw(instances)
        raise


@contextmanager
def replacing(toolbox: Toolbox, instances: Sequence[str], report: Report) -> Iterator[None]:
    """Make the requests inside this. No instance restarts until all are made."""
    game = toolbox.game
    with withdrawn_on_failure(toolbox, instances):
        yield
        game.restart(instances, report)
    for instance in sorted(toolbox.requested().intersection(instances)):
        if not game.is_stopped(instance):
            raise WorldstackError(f"{instance} started without its boot guard, so its world is as it was.")
        report(f"{instance} is stopped. Its world will be replaced when it starts.")
