"""Faults that the keeper has had, each as a patch that puts it back. The simulation must find every one."""

from dataclasses import replace

from simulation.network import SimulatedNetwork
from worldstack.keeper.checkpoints import decisions
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.gate.kept_commands import KeptCommands
from worldstack.keeper.gate.sleepers import Sleepers
from worldstack.keeper.sidecar.machine import (
    boot,
    draining,
    election,
    fence,
    handover,
    last_tick,
    soak,
    stopping,
    vitals,
)
from worldstack.keeper.sidecar.machine.actions import Next
from worldstack.keeper.sidecar.machine.observations import Checked
from worldstack.keeper.sidecar.machine.states import LastTick, Outcome, Serving
from worldstack.keeper.sidecar.tasks import boot as boot_task
from worldstack.keeper.sidecar.tasks import election as election_task
from worldstack.keeper.sidecar.tasks import running, settling


def _stop_after_two_ticks(patch):
    for_handover = draining.for_handover

    def hasty(config, state, run, phase, now):
        if phase.drained_at:
            stop_at = phase.drained_at + 2 * state.run.pace.shortest_tick
            if now < stop_at:
                return Next(state, wake_at=stop_at)
            return draining.stop(state, phase, now, is_saved=True)
        return for_handover(config, state, run, phase, now)

    patch.setattr(draining, "for_handover", hasty)


def hand_over_while_saves_fail(patch):
    _stop_after_two_ticks(patch)
    patch.setattr(handover, "find_obstacle", lambda *_: "")
    patch.setattr(handover, "is_time_to_hold", lambda *_: True)


def take_two_ticks_for_enough_in_a_world_that_is_behind(patch):
    _stop_after_two_ticks(patch)


def kill_a_final_save_after_12_seconds(patch):
    patch.setattr(stopping, "kill_at", lambda config, state, phase, engine: phase.since + 12)


def take_the_loops_log_line_for_a_tick(patch):
    def passes(config, state, phase, seen):
        return Next(state._replace(phase=Serving(), run=state.run._replace(is_on_probation=False)))

    patch.setattr(boot, "probation", passes)


def keep_the_save_of_a_crash(patch):
    record_end = settling.record_end

    def keeping(context, run, ending):
        if ending.outcome is Outcome.REJECTED:
            ending = ending._replace(outcome=Outcome.KEPT)
        return record_end(context, run, ending)

    patch.setattr(settling, "record_end", keeping)


def look_for_the_holder_in_ones_own_region(patch):
    is_there = SimulatedNetwork.is_there
    is_engine_on_nats = SimulatedNetwork.is_engine_on_nats

    def here(network, peer, asks=False):
        return is_there(network, peer._replace(prefix=network._pod.release.region), asks)

    patch.setattr(SimulatedNetwork, "is_there", here)
    patch.setattr(SimulatedNetwork, "is_engine_on_nats", lambda network, prefix: is_engine_on_nats(network, ""))
    _without_direct_signs(patch)


def stop_with_no_room_for_a_checkpoint(patch):
    prepare_boot = CheckpointRepository.prepare_boot
    patch.setattr(CheckpointRepository, "require_room", lambda *_, **__: None)
    patch.setattr(CheckpointRepository, "prepare_boot", lambda self, image, may_use_spare: prepare_boot(self, image))


def stop_with_a_damaged_journal(patch):
    patch.setattr(running, "check", lambda *_: Checked(""))
    for module in (boot_task, settling):
        patch.setattr(module, "repair_journal", lambda repository: repository.load())


def pause_at_one_silent_probe(patch):
    patch.setattr(fence, "_SILENT_PROBES", 1)
    patch.setattr(fence, "_ISOLATED_SECONDS", 0)


def never_pause(patch):
    patch.setattr(fence, "pause_if_in_doubt", lambda state, now: state)


def take_a_lease_that_has_gone_at_once(patch):
    required_silence = election._required_silence

    def none_without_a_lease(state, watch, sighted):
        return required_silence(state, watch, sighted) if sighted.lease else 0

    patch.setattr(election, "_required_silence", none_without_a_lease)
    patch.setattr(election_task, "seek", _forgetful(election_task.seek))
    _without_direct_signs(patch)


def drop_checkpoints_for_a_copy_that_cannot_fit(patch):
    patch.setattr(
        decisions,
        "to_drop",
        lambda journal, shortfall, wanted: journal.files - {journal.last_good.file} if journal.last_good else set(),
    )


def stop_a_deleted_pod_while_its_engine_has_no_nats(patch):
    patch.setattr(draining, "last_chance", lambda config, state: 0)


def forget_a_gate_that_has_no_nats(patch):
    patch.setattr(SimulatedNetwork, "takes_requests", lambda *_: False)


def mark_no_loss(patch):
    patch.setattr(decisions, "with_loss", lambda journal, time, seconds: journal)


def pass_a_release_whatever_its_tick_rate(patch):
    patch.setattr(soak, "_has_collapsed", lambda *_: False)


def take_a_world_whose_saves_fail_for_stalled(patch):
    stalled_at = vitals.stalled_at
    patch.setattr(
        vitals, "stalled_at", lambda config, state, run: stalled_at(config, state, run._replace(failed_save_at=0))
    )


def keep_every_command_since_the_hold(patch):
    patch.setattr(last_tick, "before_final_save", lambda state, run, phase: LastTick(0, phase.drained_at))


def keep_commands_only_once_the_engine_has_gone(patch):
    patch.setattr(last_tick, "of_ended_run", lambda *_: None)


def take_the_periodic_save_for_the_last_tick(patch):
    patch.setattr(last_tick, "before_final_save", lambda state, run, phase: LastTick(0, run.pace.stamp))


def count_no_command_in_doubt(patch):
    patch.setattr(KeptCommands, "_drop", lambda *_: None)


def listen_in_silence(patch):
    patch.setattr(KeptCommands, "_answer", lambda *_: None)


def sleep_whatever_the_gates_have_seen(patch):
    patch.setattr(Sleepers, "_is_idle", lambda *_: True)


def never_sleep(patch):
    patch.setattr(Sleepers, "may_sleep", lambda *_: False)


def wake_for_nothing(patch):
    patch.setattr(Sleepers, "to_wake", lambda *_: [])


def _without_direct_signs(patch):
    patch.setattr(SimulatedNetwork, "plays_at", lambda *_: False)
    patch.setattr(SimulatedNetwork, "takes_requests", lambda *_: False)
    patch.setattr(SimulatedNetwork, "address_known_to_gate", lambda _: "")
    patch.setattr(SimulatedNetwork, "is_own_service_open", lambda _: False)


def _forgetful(seek):
    """It does not ask the pod that last had the lease."""
    return lambda context, task: seek(context, task._replace(known=replace(task.known, holder="", world="")))


# Each, with the promise that it breaks.
MISTAKES = {
    hand_over_while_saves_fail: "a planned action lost",
    take_two_ticks_for_enough_in_a_world_that_is_behind: "a planned action lost",
    kill_a_final_save_after_12_seconds: "killed its engine",
    take_the_loops_log_line_for_a_tick: "a bad release was accepted",
    keep_the_save_of_a_crash: "a crash's save became the world",
    look_for_the_holder_in_ones_own_region: "two writers",
    stop_with_no_room_for_a_checkpoint: "the world was not served again",
    stop_with_a_damaged_journal: "the world was not served again",
    pause_at_one_silent_probe: "paused its engine",
    never_pause: "two writers",
    take_a_lease_that_has_gone_at_once: "two writers",
    drop_checkpoints_for_a_copy_that_cannot_fit: "the history was erased",
    stop_a_deleted_pod_while_its_engine_has_no_nats: "did not wait for its engine's NATS",
    forget_a_gate_that_has_no_nats: "a planned action lost",
    mark_no_loss: "a loss was not marked",
    pass_a_release_whatever_its_tick_rate: "cannot keep its rate",
    take_a_world_whose_saves_fail_for_stalled: "took its engine for stalled",
    keep_every_command_since_the_hold: "a shard's command ran twice",
    keep_commands_only_once_the_engine_has_gone: "a shard's command was not kept",
    take_the_periodic_save_for_the_last_tick: "a shard's command ran twice",
    count_no_command_in_doubt: "was lost uncounted",
    listen_in_silence: "a sender was stalled",
    sleep_whatever_the_gates_have_seen: "fell asleep while it was in use",
    never_sleep: "an idle world did not sleep",
    wake_for_nothing: "the world was not served again",
}
