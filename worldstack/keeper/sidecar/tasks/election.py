"""The tasks of a pod that does not have the lease."""

from contextlib import suppress
from dataclasses import replace

from worldstack.keeper.formats.journal import DamagedJournalError
from worldstack.keeper.formats.lease import Lease, Peer
from worldstack.keeper.sidecar.machine.actions import Acquire, Seek
from worldstack.keeper.sidecar.machine.observations import Sighted
from worldstack.keeper.sidecar.tasks.context import Context
from worldstack.keeper.store.base import ChangedError


def seek(context: Context, task: Seek) -> Sighted:
    network = context.network
    if not task.known.epoch:  # Before this pod first asks for a world, so that an old pod plays on.
        context.store.require_conditional_writes()
        context.rehearsed()  # Now, and not while the players wait.
    lease = context.leases.read(task.known)
    if lease and lease.holder == context.me.pod:
        return Sighted(lease)
    last = lease or task.known
    is_foreign = bool(lease and lease.deployment not in ("", network.deployment()))
    is_held = last.holder not in ("", context.me.pod)
    # A holder writes a lost lease again. Without one, each of two pods may remember the other as the holder.
    if lease and is_held and network.is_there(Peer(lease.holder, lease.prefix), asks=task.asks and not is_foreign):
        return Sighted(lease, is_foreign, does_holder_answer=True)

    sighted = Sighted(lease, is_foreign, is_engine_alive=network.is_engine_on_nats(last.prefix))
    if is_held and not is_foreign and last.running == last.holder and last.address:
        sighted = _after_asking_pod(context, sighted, last.address, last.holder)
    if not lease:
        sighted = _after_asking_gates(context, sighted, task.announced_address)
    is_free = lease and not lease.holder
    # A pod that has freed the lease has stopped its engine, so its successor need not wait for this answer.
    is_service_open = not is_free and network.is_own_service_open()
    with suppress(DamagedJournalError):  # Only its layout is wanted here. A boot repairs it.
        context.repository.load()
    return sighted._replace(
        is_service_open=is_service_open, saved=context.store.stat(context.repository.snapshot_key())
    )


def _after_asking_pod(context: Context, sighted: Sighted, address: str, pod: str = "") -> Sighted:
    return sighted._replace(is_engine_alive=sighted.is_engine_alive or context.network.plays_at(address, pod))


def _after_asking_gates(context: Context, sighted: Sighted, remembered: str) -> Sighted:
    network = context.network
    answer = network.address_known_to_gate()
    address = answer or remembered
    if address:
        return _after_asking_pod(context, sighted._replace(announced_address=address), address)
    if answer is None and any(network.takes_requests(each) for each in network.gates_in_dns()):
        return sighted._replace(is_gate_silent=True)
    return sighted


def acquire(context: Context, task: Acquire) -> Sighted:
    found = context.leases.read(task.known)
    if found == task.replacing:
        lease = found or Lease(task.known.epoch, running=task.known.running)
        woke_at = lease.woke_at if lease.holder else context.now()
        lease = replace(context.passed_to(lease, context.me), fallback="", fallback_prefix="", woke_at=woke_at)
        with suppress(ChangedError):  # Another pod was first, and the look below finds it.
            return Sighted(context.leases.write(lease))
    return seek(context, Seek(task.known, asks=False))
