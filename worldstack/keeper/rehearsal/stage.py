"""What is done with the new release in the rehearsal's pod: describing it, and running it on a copy of one world."""

import tempfile
import time
from collections.abc import Callable, Mapping
from typing import IO

from worldstack.keeper.formats.debug import tick_seconds_in
from worldstack.keeper.formats.description import Component, Description
from worldstack.keeper.formats.journal import KeeperError
from worldstack.keeper.formats.rehearsal import CHECK, DATABASE, ENGINE, MIGRATION, RehearsalSettings
from worldstack.keeper.formats.saved_world import SavedWorld
from worldstack.keeper.rehearsal.engine import Engine, EngineError, NoDebugServiceError
from worldstack.keeper.rehearsal.introspection import messages_by_component
from worldstack.keeper.rehearsal.numbering import read_numbers
from worldstack.keeper.rehearsal.private_nats import PrivateNats
from worldstack.keeper.rehearsal.runner import Runner
from worldstack.keeper.reporting.paging import say
from worldstack.keeper.store.base import Key

_MOST_TICKS = 10
_FEWEST_TICKS = 2
_TICKING_SECONDS = 2
_TRIES_TO_SAVE = 3


class CheckError(Exception):
    """The message says what the project's own check did."""


class _NotSavedError(EngineError):
    pass


class Stage:
    """Each method raises EngineError if the release fails."""

    def __init__(self, variables: Mapping[str, str], settings: RehearsalSettings, runners: dict[str, Runner]) -> None:
        self._settings = settings
        self._runners = runners
        self._nats = PrivateNats(variables)
        self._engine = Engine(runners[ENGINE], self._nats, settings.boot_timeout)
        if DATABASE in runners:
            self._copy_database()

    def insists_on_jetstream(self, instance: str) -> bool:
        """Whether it makes a bucket when it is told to save nothing. This must come before any other run."""
        with self._engine.paused(instance, storage="NOP"):
            return bool(self._nats.snapshot_key(instance))

    def describe(self, instance: str) -> Description:
        """It runs on an empty world, so that there is little memory to search, and no player's data in it."""
        with self._engine.paused(instance):
            try:
                messages = messages_by_component(self._engine.introspection)
            except (ValueError, TypeError, LookupError, AttributeError):
                raise NoDebugServiceError("describes its components in a way that is new to worldstack.") from None
            numbers = read_numbers(self._engine.runner, messages) or {}
            self._engine.tick(1)  # The newest engines do not save a world that has not ticked.
            census = self._stop_and_read(instance).census
        if census.arrangement != "archetypes":
            numbers = {}
        components = {name: Component(messages[name], numbers.get(name)) for name in sorted(messages)}
        return Description(census.format, census.arrangement, components)

    def tick_seconds(self) -> float:
        """Of the release that has been described."""
        return tick_seconds_in(self._engine.introspection)

    def restore(self, instance: str, content: IO[bytes], saved_tick: int) -> SavedWorld:
        """Returns the world as the release saves it, before any of its systems has run on it."""
        if not self._nats.snapshot_key(instance):
            with self._engine.paused(instance):
                pass  # The engine has made its bucket by now.
        self._nats.put_world(self._key(instance), content)

        def require_restored(next_tick: int) -> None:
            if next_tick < saved_tick:
                raise EngineError("comes up empty, without restoring the world.")

        return self._saved_after(instance, require_restored)

    def tick(self, instance: str) -> SavedWorld:
        """Returns the restored world as it is after a few ticks."""
        return self._saved_after(instance, lambda _: self._run_a_few_ticks())

    def check(self, instance: str) -> None:
        """Runs the project's own check, if it has one, against the restored world. Raises CheckError if it fails."""
        check = self._runners.get(CHECK)
        if not check:
            return
        with self._engine.paused(instance):
            self._engine.resume()
            check.start(instance)
            has_ended = check.has_exited(wait_seconds=self._settings.check_timeout)
            check.kill()
            self._engine.require_running("during the project's check")
        if not has_ended:
            raise CheckError(f"did not end within {self._settings.check_timeout} s.")
        if check.exit_status:
            raise CheckError(f"ended with status {check.exit_status}: {check.last_words()}")

    def clear(self, instance: str) -> None:
        """Frees the disk for the next world."""
        key = self._nats.snapshot_key(instance)
        if key:
            self._nats.forget(key)

    def _key(self, instance: str) -> Key:
        key = self._nats.snapshot_key(instance)
        if not key:
            raise EngineError("does not save to JetStream when it is told to. Its code sets another storage.")
        return key

    def _run_a_few_ticks(self) -> None:
        deadline = time.monotonic() + _TICKING_SECONDS
        for count in range(1, _MOST_TICKS + 1):
            self._engine.tick(count)
            if count >= _FEWEST_TICKS and time.monotonic() > deadline:
                return

    def _saved_after(self, instance: str, work: Callable[[int], None]) -> SavedWorld:
        """Boots the engine, gives `work` the number of its next tick, and stops it.

        An engine gives a save 2 s. A large world can miss that on a busy node, through no fault of the release.
        """
        tries_left = _TRIES_TO_SAVE
        while True:
            tries_left -= 1
            with self._engine.paused(instance) as next_tick:
                work(next_tick)
                try:
                    return self._stop_and_read(instance)
                except _NotSavedError:
                    if not tries_left:
                        raise

    def _stop_and_read(self, instance: str) -> SavedWorld:
        key = self._key(instance)
        before = self._nats.revision(key)
        self._engine.stop()
        if self._nats.revision(key) == before:
            raise _NotSavedError(f"does not save the world as it stops: {self._engine.runner.last_words()}")
        with tempfile.TemporaryFile() as content:
            self._nats.get_world(key, content)
            return SavedWorld(content)

    def _copy_database(self) -> None:
        if not self._run_to_its_end(DATABASE):
            raise KeeperError(f"the database could not be copied: {self._runners[DATABASE].last_words()}")
        # The real database may have had this migration already, and a second run may well fail.
        if MIGRATION in self._runners and not self._run_to_its_end(MIGRATION):
            say(f"the migration failed on the copy of the database: {self._runners[MIGRATION].last_words()}")

    def _run_to_its_end(self, name: str) -> bool:
        """Returns whether it succeeded. The Job's own deadline is its limit."""
        runner = self._runners[name]
        runner.start(self._settings.shard)
        runner.has_exited(wait_seconds=None)
        return not runner.exit_status
