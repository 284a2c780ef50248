"""Giving an engine its world, and judging by its first save whether it has it."""

import time
from collections.abc import Callable
from typing import Literal, NamedTuple

from worldstack.keeper.checkpoints import decisions
from worldstack.keeper.checkpoints.repository import BucketMissingError, CheckpointRepository
from worldstack.keeper.formats.journal import LAYOUTS, KeeperError, Layout
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.store.base import StoreError

PROOF_SECONDS = 15
"""How long a rollout waits for an engine's first save. The keeper itself goes on watching for it."""

_EXIT_SECONDS = 3
"""A failed boot saves at tick 0 and exits. An engine that runs on this long after such a save is empty."""
_WAY_BACK = "`worldstack rollback --with-snapshots` goes back to the release before, with the world as that left it"


class Finding(NamedTuple):
    verdict: decisions.Verdict | Literal["moved"]
    """`moved` is for an engine that must start again, once its world is where it looks."""
    message: str = ""


class Place(NamedTuple):
    has_bucket: bool
    snapshot: Snapshot


class Trial:
    def __init__(
        self,
        keeper: CheckpointRepository,
        image: Callable[[], str],
        shrink_limit: float,
        recover: Callable[[CheckpointRepository], object] | None = None,
    ) -> None:
        """`recover` asks for the world of the last backup, if there is one."""
        self._keeper, self._image, self._shrink_limit, self._recover = keeper, image, shrink_limit, recover
        self.given: Snapshot | None = None
        """The world that the engine was started on, until a save has shown what it made of it."""
        self._request = ""
        """The ID of one that was waiting at our boot, until a save has shown that the engine has its world."""
        self._elsewhere: dict[Layout, Place] = {}
        self._began, self._wiped_at, self._failures, self._is_first_boot = 0.0, 0.0, 0, False

    @property
    def is_proving(self) -> bool:
        """Whether a rollout should wait."""
        is_early = time.monotonic() - self._began < PROOF_SECONDS + 1
        return bool(self.given and self.given.state == "good" and (is_early or self._wiped_at))

    @property
    def is_suspect(self) -> bool:
        return bool(self.given and self._wiped_at)

    def prepare(self, has_made_bucket: bool) -> Snapshot:
        self.given, keeper = None, self._keeper
        self._is_first_boot = not keeper.load().has_booted
        if request := keeper.journal.request:
            self._request = request.outcome.request
        if self._recover and self._is_first_boot and keeper.is_unknown():
            self._recover(keeper)
        try:
            given = keeper.prepare_boot(self._image())
        except BucketMissingError:
            # An engine that has made a bucket of the other name has shown where it saves.
            made = [layout for layout, place in self._look_elsewhere().items() if place.has_bucket]
            if not (has_made_bucket and made):
                raise
            keeper.change(lambda journal: decisions.moved(journal, made[0]))
            given = keeper.prepare_boot(self._image())
        if self._failures > 1:
            raise KeeperError(f"its engine keeps coming up without its world, which is safe. {_WAY_BACK}.")
        self._elsewhere = self._look_elsewhere()
        self.given, self._began, self._wiped_at = given, time.monotonic(), 0
        return given

    def discard(self) -> None:
        """For a run that no player has seen, before the world goes back to the pod that had it."""
        if (has_run := bool(self.given)) or self._request:
            self._keeper.change(lambda journal: decisions.given_back(journal, has_run, self._request, int(time.time())))

    def check(self, is_running: bool, kill: Callable[[Finding], object]) -> Finding | None:
        """An engine that is not running the world is killed before the journal says so."""
        keeper, given = self._keeper, self.given
        if not given:
            return None
        saved = keeper.store.stat(keeper.snapshot_key())
        if saved.revision == given.revision:
            return self._follow_engine(given, kill)
        if saved.state == "wiped" and given.state == "good":
            self._wiped_at = self._wiped_at or time.monotonic()
            if not is_running or time.monotonic() - self._wiped_at < _EXIT_SECONDS:
                return None
        elif saved.state not in ("good", "wiped"):
            return None
        verdict = "unrestored" if self._wiped_at else decisions.judge(given, saved, self._shrink_limit)
        messages = {
            "unrestored": f"came up without its world, which was at tick {given.tick} and is safe. {_WAY_BACK}.",
            "shrunk": f"came up with {saved.world_size:,} bytes, where it had {given.world_size:,}. {_WAY_BACK}. "
            "If this is meant, `worldstack restart` accepts it.",
        }
        finding = Finding(verdict, messages.get(verdict, ""))
        if verdict == "unrestored":
            kill(finding)
        else:
            self._request = ""
        keeper.change(lambda journal: decisions.after_verdict(journal, verdict, int(time.time())))
        self.given, self._failures = None, self._failures + 1 if verdict == "unrestored" else 0
        return finding

    def _follow_engine(self, given: Snapshot, kill: Callable[[Finding], object]) -> Finding | None:
        """Engines differ in where they save. One shows it by making a bucket, or by a save that is not here."""
        for layout, now in self._look_elsewhere().items():
            before = self._elsewhere.setdefault(layout, now)
            if now.has_bucket <= before.has_bucket and now.snapshot.revision in ("", before.snapshot.revision):
                continue
            is_late = self._is_first_boot and time.monotonic() - self._began > PROOF_SECONDS
            action = decisions.at_move(self._keeper.journal, given, before.snapshot, may_adopt=is_late)
            if action != "leave":
                return self._move(layout, action == "bring", kill)
        return None

    def _move(self, layout: Layout, brings_world: bool, kill: Callable[[Finding], object]) -> Finding:
        name = "/".join(self._keeper.snapshot_key(layout))
        finding = Finding("moved", f"saves under another name, {name}. Its world will follow.")
        if brings_world:
            kill(finding)
        self._keeper.change(lambda journal: decisions.moved(journal, layout, brings_world))
        self.given = None
        return finding if brings_world else Finding("restored")

    def _look_elsewhere(self) -> dict[Layout, Place]:
        """A place that cannot be read is left out. A policy may allow only the name that the engine uses."""
        store, places = self._keeper.store, dict[Layout, Place]()
        for layout in [each for each in LAYOUTS if each != self._keeper.journal.layout]:
            try:
                if store.awaits_engine(key := self._keeper.snapshot_key(layout)) and store.awaits_engine(key):
                    places[layout] = Place(has_bucket=False, snapshot=Snapshot("absent"))
                else:
                    found = store.stat(key)
                    places[layout] = Place(has_bucket=True, snapshot=found if found.revision else store.stat(key))
            except StoreError:
                continue
        return places
