"""Replacing worlds. We only leave a request and restart the instance. Its keeper does the rest, at boot.

So no writer can be running, and a run that is killed has either asked or not. Only a restore of the database stops
the whole game, since no world of the present may write to it, and no restored world to the present one.
"""

import secrets
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from typing import IO, NamedTuple

from worldstack.cluster.api.database import Database, time_of_dump
from worldstack.cluster.api.execute import CommandFailedError
from worldstack.cluster.rollout.migrations import migrate_again
from worldstack.errors import WorldstackError
from worldstack.operations import maintenance, restarting
from worldstack.operations.deployed import Deployed
from worldstack.operations.keeper_client import NEVER_RUN, BootRequest, KeeperClient
from worldstack.operations.snapshots import pausing
from worldstack.operations.snapshots.checkpoints import ListedCheckpoint
from worldstack.operations.snapshots.zips import Backup
from worldstack.progress import Report


class _Outcomes(NamedTuple):
    done: list[str]
    """The instances whose last restore or reset is ours."""
    waiting: list[str]
    """Those for which our request still waits."""


class _Dump(NamedTuple):
    content: IO[bytes]
    taken: datetime | None
    """None if it is of another stack, whose migrations may differ."""


class Replacement:
    """One restore, reset or fork. Its requests share an ID, by which their outcomes are found in the store."""

    def __init__(
        self,
        keeper: KeeperClient,
        report: Report,
        force: bool = False,
        discard_unreadable: bool = False,
        expose_players: bool = False,
    ) -> None:
        self.keeper = keeper
        self.game = keeper.game
        self.report = report
        self.force = force
        self.may_expose = expose_players
        self._may_discard = discard_unreadable
        self._must_finish = False
        """Whether the database may have gone back, so that the worlds have to follow."""
        self._id = secrets.token_hex(8)

    def with_checkpoints(
        self,
        checkpoints: Sequence[ListedCheckpoint],
        for_images: Mapping[str, str] | None = None,
        restart: Callable[[], object] | None = None,
    ) -> None:
        """A rollback gives the image that each request waits for, and its deploy as the way to restart."""
        numbers = {each.instance: each.number for each in checkpoints}

        def ask(instance: str) -> None:
            for_image = (for_images or {}).get(instance, "")
            request = BootRequest(
                self._id, "restored", numbers[instance], for_image=for_image, may_discard=self._may_discard
            )
            self.keeper.ask(instance, request)

        instances = list(numbers)
        self._replace(instances, ask, restart or (lambda: self._restart(instances)))

    def with_empty_worlds(self, instances: Sequence[str]) -> None:
        self._replace(instances, self._ask_for_reset, lambda: self._restart(instances))

    def with_backup(self, backup: Backup, instances: Sequence[str], with_database: bool) -> None:
        def ask(instance: str) -> None:
            member = backup.index.worlds[instance]
            with backup.archive.open(member.file) as world:
                self._ask_for_world(instance, world, member.size, member.image)

        with ExitStack() as files:
            dump = None
            if with_database and backup.index.database:
                content = files.enter_context(backup.archive.open(backup.index.database.file))
                # A backup may hold the dump of an earlier one.
                taken = time_of_dump(content) if backup.index.origin.stack == self.game.name else None
                dump = _Dump(content, taken and min(taken, backup.index.created))
            self._replace(instances, ask, lambda: self._restart(instances, dump))

    def with_worlds_of(self, source: KeeperClient, instances: Sequence[str], with_database: bool) -> None:
        def ask(instance: str) -> None:
            with tempfile.TemporaryFile() as world:
                source.export_world(instance, world)
                self._ask_for_world(instance, world, world.tell(), source.game.image(instance))

        with ExitStack() as files:
            dump = None
            if with_database and source.game.database:
                dump = _Dump(files.enter_context(tempfile.TemporaryFile()), None)
                source.game.database.dump(dump.content)
            self._replace(instances, ask, lambda: self._restart(instances, dump))

    def _ask_for_reset(self, instance: str, image: str = "") -> None:
        self.keeper.ask(instance, BootRequest(self._id, "reset", image=image, may_discard=self._may_discard))

    def _ask_for_world(self, instance: str, world: IO[bytes], size: int, image: str) -> None:
        if size == 0:
            self._ask_for_reset(instance, image)
        else:
            self.keeper.ask(
                instance, BootRequest(self._id, "restored", image=image, may_discard=self._may_discard), world
            )

    def _restart(self, instances: Sequence[str], dump: _Dump | None = None) -> None:
        if dump:
            self._restart_with_database(instances, dump)
        else:
            restarting.restart(self.game, instances, self.report, self.force)

    def _restart_with_database(self, instances: Sequence[str], dump: _Dump) -> None:
        game = self.game
        assert game.database
        # An earlier try that was cut off has closed the game, and may have restored the database.
        self._must_finish = game.has_paused_workloads
        closes = "gate" in game.helpers and (self._must_finish or not maintenance.closed_since(game))
        if closes:
            maintenance.close_gate(game)

        def start_again() -> None:
            pausing.resume(game, self.report, self.force)
            if closes:
                maintenance.open_gate(game)

        try:
            # Read anew, since a sleeper may have woken before the gate closed.
            pausing.pause(Deployed(game.plan), self.report, self.force)
            self._restore_database(game.database, dump.content)
        except WorldstackError as error:
            if self._must_finish:
                way_out = "The database may have been restored, so the game stays stopped. Run this again."
                raise WorldstackError(f"{error}\n{way_out}") from None
            self.keeper.withdraw(instances, self._id)  # First, or the worlds would go back without their database.
            start_again()
            raise
        try:
            migrate_again(game.cluster, game.namespace, game.plan.owner, dump.taken, self.report)
        except WorldstackError as error:
            pausing.resume(game, self.report, self.force)
            way_out = f"Mend the migration, and run `worldstack up {game.name}` and `worldstack open {game.name}`."
            raise WorldstackError(f"{error}\nThe restore is done, and the game is still closed. {way_out}") from None
        start_again()

    def _restore_database(self, database: Database, dump: IO[bytes]) -> None:
        self.report(f"The present database is kept in {database.keep_copy()}")
        self.report("Restoring the database. Once all of it has been sent, that goes on even if this is stopped.")
        had_to_finish = self._must_finish
        self._must_finish = True
        try:
            database.restore(dump)
        except CommandFailedError:
            self._must_finish = had_to_finish
            raise
        self.report("Restored the database.")

    def _replace(self, instances: Sequence[str], ask: Callable[[str], object], restart: Callable[[], object]) -> None:
        """Nothing restarts until every request has been made, and success is read from the store."""
        has_asked_all = False
        try:
            for instance in instances:
                ask(instance)
            has_asked_all = True
            restart()
            self._wake_waiting(instances)
        except BaseException as error:
            # A request that is left behind replaces a world at its next start, however much later that is. But a run
            # that a person stops halfway keeps its requests, so that `status` goes on saying that it is half done.
            was_stopped_halfway = has_asked_all and isinstance(error, KeyboardInterrupt)
            self._clean_up(instances, keeps_requests=self._must_finish or was_stopped_halfway)
            raise
        self._require_replaced(instances)

    def _wake_waiting(self, instances: Sequence[str]) -> None:
        """Only a boot shows that a sleeper has its new world, and can run it."""
        now = Deployed(self.game.plan)  # Some may have woken, or fallen asleep, during the restart.
        if any(map(now.may_sleep, instances)):
            restarting.wake(now, self._outcomes(instances).waiting, self.report)

    def _clean_up(self, instances: Sequence[str], keeps_requests: bool) -> None:
        """After a failure, withdraw what has not been done, and say how far it got."""
        stack = self.game.name
        try:
            if not keeps_requests:
                self.keeper.withdraw(instances, self._id)
            done = self._outcomes(instances).done
        except WorldstackError:
            # The first error is the one to raise.
            self.report(
                f"A request may still be waiting. Once the store is back, `worldstack status {stack}` shows it."
            )
            return
        self.report(f"Replaced: {', '.join(done) or 'no world'}.")
        rest = ", ".join(name for name in instances if name not in done)
        if rest and keeps_requests:
            self.report(
                f"Not yet: {rest}, each of which will be at its next start. Run this again to finish, "
                f"or leave them as they are with `worldstack snapshot cancel {stack}`."
            )
        elif rest:
            self.report(f"Left as they were: {rest}.")

    def _require_replaced(self, instances: Sequence[str]) -> None:
        done, waiting = self._outcomes(instances)
        stopped = [name for name in waiting if self.game.is_stopped(name)]
        for name in stopped:
            self.report(f"{name} is stopped. Its world will be replaced when it starts.")
        failed = [name for name in instances if name not in done and name not in stopped]
        if failed:
            self.keeper.withdraw(failed, self._id)
            raise WorldstackError(
                f"This did not replace {', '.join(failed)}: another command's request took the place of ours, or no "
                f"keeper ran. `worldstack snapshot list {self.game.name}` shows what happened."
            )

    def _outcomes(self, instances: Sequence[str]) -> _Outcomes:
        worlds = self.keeper.read_store().worlds
        outcomes = _Outcomes([], [])
        for name in instances:
            journal = worlds.get(name, NEVER_RUN).journal
            replacements = [each for each in journal.checkpoints if each.kind in ("restored", "reset")]
            if journal.request and journal.request.outcome.request == self._id:
                outcomes.waiting.append(name)
            elif replacements and replacements[-1].request == self._id:
                outcomes.done.append(name)
        return outcomes
