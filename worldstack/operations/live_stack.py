"""The day-two operations on one stack, for Python programs and for the command line alike."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

from worldstack.errors import WorldstackError, warn
from worldstack.keeper.formats.backups import StoredBackup
from worldstack.keeper.formats.inspection import DEFAULT_LIMIT, NOW, WorldChanges, WorldContents
from worldstack.operations import blocking, maintenance, notices, rebinding, restarting
from worldstack.operations.deployed import Deployed
from worldstack.operations.keeper_client import keeper_client
from worldstack.operations.logs import LogLine, read_logs
from worldstack.operations.notices import Confirm
from worldstack.operations.snapshots import exporting, inspecting, pausing, restoring, stored_backups
from worldstack.operations.snapshots.checkpoints import ListedCheckpoint, list_checkpoints, parse_target
from worldstack.operations.snapshots.replacing import Replacement
from worldstack.operations.status.summary import Status, read_status
from worldstack.planning.plan import Plan
from worldstack.progress import Report

Save = int | str | Path | datetime

_DEFAULT_TAIL = 200


class LiveStack:
    """A deployed stack. Each method reads the cluster anew, and raises WorldstackError if it fails.

    `instance` is one instance, a pool as "game-*", or "*" for all. Leaving it out also means all, except where a
    protected tier's worlds would be replaced. With `force`, an old pod stops even if its world is not saved. With
    `discard_unreadable`, a world is replaced even if it cannot be kept as a checkpoint. With `expose_players`, a
    protected stack's worlds may be copied into a stack that has debug or dev auth.

    `confirm` is given the description of each change before anything changes, and may raise to call it off. Without
    one, the description is reported and the change goes ahead.
    """

    def __init__(self, plan: Plan, report: Report = print, confirm: Confirm | None = None) -> None:
        self.plan = plan
        self._report = report
        self._confirm = confirm or report

    def status(self) -> Status:
        """Read how the worlds, the helpers and the traffic are doing."""
        return read_status(self._read())

    def logs(
        self,
        name: str,
        *,
        follow: bool = False,
        previous: bool = False,
        tail: int | None = None,
        since: timedelta | None = None,
        container: str | None = None,
    ) -> Iterator[LogLine]:
        """Read the log of an instance, a pool, a service, a helper, "migration" or "rehearsal". Secrets are hidden.

        Without `tail` or `since`, it starts 200 lines back.
        """
        if tail is None and since is None:
            tail = _DEFAULT_TAIL
        seconds = None if since is None else int(since.total_seconds())
        query = {"previous": previous, "tailLines": tail, "sinceSeconds": seconds, "container": container}
        return read_logs(self._read(), name, follow=follow, **query)

    def restart(self, instance: str | None = None, *, force: bool = False) -> None:
        """Restart instances, or a service: one of each pool first, then the rest in waves."""
        game = self._read()
        names = game.select(instance, services=True)
        if force and instance is None:
            raise WorldstackError("--force can lose play. Name the instance, or '*' for all.")
        lines = [notices.restart_notice(game, names)]
        if force:
            lines += notices.force_notices(game, names)
        self._confirm("\n".join(lines))
        restarting.restart(game, names, self._report, force)

    def close(self) -> None:
        """Close the game to players. Its worlds keep running, and deploys leave it closed."""
        game = self._read()
        self._confirm(
            f"Until `worldstack open {game.name}`, every new request to stack {game.name} gets `unavailable`."
        )
        maintenance.close_gate(game)
        self._report(f"Stack {game.name} is closed to players.")

    def open(self) -> None:
        """Open a closed game to players, and start whatever an interrupted restore has left stopped."""
        game = self._read()
        pausing.require_no_half_restore(game)
        pausing.resume(game, self._report)
        maintenance.open_gate(game)
        self._report(f"Stack {game.name} is open to players.")

    def block(self, command: str, instance: str | None = None) -> None:
        """Refuse one of the game's commands at the gate, until `unblock`. Nothing restarts, and deploys leave it so."""
        game = self._read()
        blocks = blocking.blocks_to_add(game, command, instance)
        place = blocking.where(blocks)
        self._confirm(
            f"Until `worldstack unblock`, players who send {command} to {place} get `permission_denied`. "
            "So do those whose clients compress a command, since its name cannot be read."
        )
        blocking.add_blocks(game, blocks)
        self._report(f"Stack {game.name} blocks {command} in {place}.")

    def unblock(self, command: str, instance: str | None = None) -> None:
        """Let a blocked command through again."""
        game = self._read()
        blocks = blocking.blocks_to_lift(game, command, instance)
        blocking.lift_blocks(game, blocks)
        self._report(f"Stack {game.name} no longer blocks {command} in {blocking.where(blocks)}.")

    def rebind(self) -> list[str]:
        """Give each volume claim that has gone the volume which the cluster has retained. Returns their names."""
        return rebinding.rebind(self.plan, self._confirm, self._report)

    def checkpoints(self, instance: str | None = None) -> list[ListedCheckpoint]:
        """List each instance's checkpoints, oldest first. Without `instance`, removed instances are listed too."""
        game = self._read()
        names = game.select(instance) if instance else None
        with keeper_client(game) as keeper:
            worlds = keeper.read_store().worlds
        if names:
            worlds = {name: world for name, world in worlds.items() if name in names}
        for name, world in worlds.items():
            if world.is_journal_damaged:
                warn(f"The journal of {name} is damaged. `worldstack snapshot repair {game.name} {name}` mends it.")
        return list_checkpoints(worlds)

    def show(
        self, instance: str | None = None, *, save: Save = NOW, find: str | None = None, limit: int = DEFAULT_LIMIT
    ) -> list[WorldContents]:
        """Count each world's entities and bytes by component, and list up to `limit` entities that contain `find`.

        `save` is "now", a checkpoint's number, a time, a stored backup's ID, "latest", or a zip's path or s3:// URL.
        """
        return inspecting.show(self._read(), instance, str(save), find, limit)

    def diff(
        self,
        instance: str | None = None,
        *,
        before: Save,
        after: Save = NOW,
        find: str | None = None,
        limit: int = DEFAULT_LIMIT,
    ) -> list[WorldChanges]:
        """Say what has changed between two saves, and list up to `limit` of the entities, or those with `find`."""
        return inspecting.diff(self._read(), instance, str(before), str(after), find, limit)

    def backups(self) -> list[StoredBackup]:
        """List the backups in the tier's store, oldest first."""
        with keeper_client(self._read()) as keeper:
            return keeper.backups()

    def back_up(self) -> str:
        """Take a backup into the tier's store now, read it back, and return its ID."""
        return stored_backups.back_up_now(self._read(), self._report)

    def export(self, to: str | Path, instance: str | None = None) -> str:
        """Take a backup now, write it as a zip to a folder or to s3://bucket/prefix, and return where it is.

        A zip of only some instances has no database.
        """
        with keeper_client(self._read()) as keeper:
            return exporting.export_zip(keeper, instance, str(to), self._report)

    def restore(
        self,
        instance: str | None = None,
        *,
        to: int | datetime | str,
        force: bool = False,
        discard_unreadable: bool = False,
    ) -> None:
        """Take worlds back to a checkpoint's number, or to a time. A backup is used if it is much nearer to that."""
        target = parse_target(str(to))
        with keeper_client(self._read()) as keeper:
            replacement = Replacement(keeper, self._report, force, discard_unreadable)
            restoring.restore(replacement, instance, target, self._confirm)

    def restore_backup(
        self,
        instance: str | None = None,
        *,
        backup: str | Path | datetime,
        force: bool = False,
        discard_unreadable: bool = False,
        expose_players: bool = False,
    ) -> None:
        """Take worlds back to a backup. If that is all of them, the database goes back too.

        `backup` is a stored one's ID, a time or "latest", or else a zip's path or s3:// URL.
        """
        with keeper_client(self._read()) as keeper:
            replacement = Replacement(keeper, self._report, force, discard_unreadable, expose_players)
            restoring.restore_backup(replacement, instance, str(backup), self._confirm)

    def reset(self, instance: str | None = None, *, force: bool = False, discard_unreadable: bool = False) -> None:
        """Start worlds afresh."""
        with keeper_client(self._read()) as keeper:
            restoring.reset(Replacement(keeper, self._report, force, discard_unreadable), instance, self._confirm)

    def fork(
        self,
        instance: str | None = None,
        *,
        source: "LiveStack",
        backup: str | datetime | None = None,
        with_database: bool = False,
        force: bool = False,
        discard_unreadable: bool = False,
        expose_players: bool = False,
    ) -> None:
        """Copy another stack's worlds into this one: its present ones, or those in one of its stored backups."""
        game = self._read()
        origin = source._read()
        restoring.require_forkable(origin, game, with_database)
        if origin.plan.sources.tier.protected and not expose_players:
            restoring.require_private(origin.name, game)
        with keeper_client(game) as keeper, keeper_client(origin) as source_keeper:
            replacement = Replacement(keeper, self._report, force, discard_unreadable, expose_players)
            if backup:
                restoring.fork_backup(replacement, source_keeper, instance, str(backup), with_database, self._confirm)
            else:
                restoring.fork(replacement, source_keeper, instance, with_database, self._confirm)

    def cancel(self, instance: str | None = None) -> None:
        """Withdraw a restore or reset that is still waiting for its instance to start."""
        game = self._read()
        with keeper_client(game) as keeper:
            keeper.withdraw(game.select(instance))

    def repair(self, instance: str | None = None) -> list[str]:
        """Write damaged journals anew, while their worlds run. Returns the instances that had one."""
        game = self._read()
        repaired = []
        with keeper_client(game) as keeper:
            for name in game.select(instance):
                if keeper.repair(name):
                    repaired.append(name)
                    self._report(f"Repaired the journal of {name}.")
                else:
                    self._report(f"The journal of {name} is whole.")
        return repaired

    def _read(self) -> Deployed:
        return Deployed(self.plan)
