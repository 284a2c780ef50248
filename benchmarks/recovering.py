"""How long each fault keeps a world away and what it loses, and how the memory of a backup grows."""

import io
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measuring import PLAYERS, cost, print_row

from support.disasters import BACKUPS, another_node, await_save, delete_volume, deploy_on, lose_node
from support.load import under_load
from support.players import Player
from support.sandbox import Sandbox
from support.snapshots import snapshot
from support.stacks import Game, Stack
from support.stores import engine_on
from support.waiting import eventually
from worldstack.keeper.commands import open_store

_RUNS = int(os.environ.get("RUNS", "3"))


def disasters(sandbox: Sandbox, folder: Path) -> None:
    with another_node(sandbox, "spare") as (fault, pods):
        stack, player = _game(sandbox, folder, "nodes", "gate = { replicas = 2 }", pods=pods)

        def drain() -> float:
            with under_load(player, PLAYERS) as outcome:
                sandbox.kubectl("drain", "spare", "--delete-emptydir-data")
            assert not outcome.failed, outcome.failed
            sandbox.kubectl("uncordon", "spare")
            return outcome.longest_pause

        def lose(loss: str, comeback: str) -> float:
            seconds = lose_node(stack, player, "spare", partial(fault, loss))
            fault(comeback)
            eventually(lambda: len(stack.get("pods")) == 3)
            return seconds

        place = partial(deploy_on, stack, "spare")
        _measure("a node is drained", player, drain, prepare=place)
        for name, loss, comeback in (
            ("killed", "kill", "add"),
            ("frozen", "freeze", "thaw"),
            ("cut off", "cut", "heal"),
        ):
            _measure(f"a node is {name}", player, partial(lose, loss, comeback), prepare=place)
        sandbox.clear(stack.namespace)

    stack, player = _game(sandbox, folder, "storage", BACKUPS, pins={"nats": "provision", "db": "provision"})
    stack.up()

    def mend(loss: Callable[[], object]) -> float:
        await_save(stack, player)
        stack.worldstack("snapshot backup")
        loss()
        began = time.monotonic()
        stack.worldstack("up", "--yes")
        eventually(player.tick)
        return time.monotonic() - began

    def lose_volume_and_engine() -> None:
        stack.kubectl("delete", "deployment/storage-game-shard", "--cascade=foreground")
        delete_volume(stack, "storage-nats")

    def lose_namespace() -> None:
        sandbox.kubectl("delete", "namespace", stack.namespace)

    _measure("NATS's volume is deleted, and the engine stopped", player, partial(mend, lose_volume_and_engine))
    _measure("the namespace is deleted", player, partial(mend, lose_namespace))
    sandbox.kubectl("delete", "namespace", stack.namespace)


def backups(sandbox: Sandbox, folder: Path) -> None:
    """The job's own command, as a process beside a real NATS. The memory is that of the largest, which is restic."""
    folder.mkdir()
    for count, megabytes in ((10, 5), (100, 5), (1, 50), (1, 500)):
        place = folder / f"{count}-{megabytes}"
        with engine_on("jetstream", place) as engine:
            store = open_store(engine.variables)
            names = [f"zone-{number}" for number in range(count)]
            for name in names:
                key = store.snapshot_key(name, "organization")
                engine.nats("object", "add", key.bucket)
                store.put(key, io.BytesIO(snapshot(1, 1, os.urandom(megabytes * 500_000).hex())), "")
            variables = engine.variables | {
                "CARDINAL_REGION": "here",
                "POD_NAMESPACE": "bench",
                "WORLDSTACK_STACK": "bench",
                "TMPDIR": str(place),
                "WORLDSTACK_BACKUPS": str(place / "store"),
                "WORLDSTACK_BACKUP_KEEP": "--keep-last=1",
                "WORLDSTACK_RESTIC": str(shutil.which("restic")),
                "WORLDSTACK_RESTIC_RESTIC_PASSWORD": "sesame",
            }
            main = [sys.executable, "-c", "from worldstack.keeper.commands import main; main()", "backups"]
            for work, words in (("a backup", ["take", "game", *names]), ("the drill", ["drill", "game"])):
                print_row(f"{work} of {count} x {megabytes} MB", cost(sandbox, place, *main, *words, **variables))
        shutil.rmtree(place)


def _game(sandbox: Sandbox, folder: Path, game: str, tier: str, **config: object) -> tuple[Stack, Player]:
    stack = Game(sandbox, folder / game, game).new_stack("bench", tier=f"snapshots.rate = 100\n{tier}", **config)
    return stack, stack.player()


def _measure(
    name: str, player: Player, fault: Callable[[], float], prepare: Callable[[], object] | None = None
) -> None:
    seconds, lost = [], 0
    for _ in range(_RUNS):
        if prepare:
            prepare()
        player.join(f"player{time.monotonic_ns()}")
        before = player.players()
        seconds.append(fault())
        lost += len(set(before) - set(eventually(player.players)))
    print_row(name, f"{statistics.median(seconds):.1f} s, at most {max(seconds):.1f}; {lost} players lost")
