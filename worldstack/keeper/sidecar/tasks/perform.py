"""Doing one task, and telling the machine how it went."""

from typing import assert_never

from worldstack.keeper.checkpoints.repository import BucketMissingError
from worldstack.keeper.formats.journal import KeeperError
from worldstack.keeper.sidecar.machine.actions import Acquire, Check, Look, Prepare, Record, Renew, Seek, Settle, Task
from worldstack.keeper.sidecar.machine.observations import Fault, Replaced, Result, Settled, TaskFailed
from worldstack.keeper.sidecar.tasks import boot, election, running, settling
from worldstack.keeper.sidecar.tasks.context import Context
from worldstack.keeper.sidecar.tasks.leases import ReplacedError
from worldstack.keeper.store.base import FullError, StoreError


def perform(context: Context, task: Task) -> Result:
    try:
        return _dispatch(context, task)
    except ReplacedError as error:
        return Settled(error.lease) if isinstance(task, Settle) else Replaced(error.lease)
    except BucketMissingError as error:
        return TaskFailed(Fault.BUCKET_MISSING, str(error))
    except KeeperError as error:
        is_passing = isinstance(error, StoreError) and not isinstance(error, FullError)
        return TaskFailed(Fault.STORE_AWAY if is_passing else Fault.LASTING, str(error))


def _dispatch(context: Context, task: Task) -> Result:
    match task:
        case Look():
            return running.look(context, task)
        case Seek():
            return election.seek(context, task)
        case Acquire():
            return election.acquire(context, task)
        case Prepare():
            return boot.prepare(context, task)
        case Renew():
            return running.renew(context, task)
        case Check():
            return running.check(context, task)
        case Record():
            return running.record(context, task)
        case Settle():
            return settling.settle(context, task)
        case _:
            assert_never(task)
