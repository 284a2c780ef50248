"""The tasks of a pod that does not have the lease."""

from contextlib import suppress
from dataclasses import replace

from worldstack.keeper.formats.journal import DamagedJournalError
from worldstack.keeper.formats.lease import Lease, Peer
from worldstack.keeper.sidecar.machine.actions import Acquire, Seek
from worldstack.keeper.sidecar.machine.observations import Reach, Sighted
from worldstack.keeper.sidecar.tasks.context import Context
from worldstack.keeper.store.base import ChangedError


def seek(context: Context, task: Seek) -> Sighted:
    network, lease = context.network, context.leases.read(task.known)
    if lease and lease.holder == context.me.pod:
        return Sighted(lease)
    last = lease or task.known
    is_foreign = bool(lease and lease.deployment not in ("", network.deployment()))
    is_held = last.holder not in ("", context.me.pod)
    if is_held and network.is_there(Peer(last.holder, last.prefix), asks=task.asks and not is_foreign):
        return Sighted(last, is_foreign, does_holder_answer=True)

    is_engine_alive = network.is_engine_on_nats(last.prefix)
    if not is_engine_alive and is_held and not is_foreign and last.running == last.holder:
        is_engine_alive = network.plays_at(last.address, last.holder)
    announced_address = "" if lease else network.address_known_to_gate() or task.announced_address
    if not is_engine_alive and announced_address:
        is_engine_alive = network.plays_at(announced_address)
    # A pod that has freed the lease has stopped its engine, so its successor need not wait for this answer.
    service = Reach.REFUSED if lease and not lease.holder else network.reach_own_service()
    with suppress(DamagedJournalError):  # Only its layout is wanted here. A boot repairs it.
        context.repository.load()
    saved = context.store.stat(context.repository.snapshot_key())
    return Sighted(lease, is_foreign, False, is_engine_alive, service, saved, announced_address)


def acquire(context: Context, task: Acquire) -> Sighted:
    found = context.leases.read(task.known)
    if found == task.replacing:
        lease = found or Lease(task.known.epoch, running=task.known.running)
        if lease.holder and not lease.prefix:  # A pod of 0.2.0 does not say whether its engine runs.
            lease = replace(lease, running=lease.holder)
        lease = replace(context.passed_to(lease, context.me), fallback="", fallback_prefix="")
        with suppress(ChangedError):  # Another pod was first, and the look below finds it.
            return Sighted(context.leases.write(lease))
    return seek(context, Seek(task.known, asks=False))
