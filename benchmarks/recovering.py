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

from measuring import cost

from support.disasters import BACKUPS, another_node, await_save, delete_volume, deploy_on, lose_node
from support.load import under_load
from support.platform import one_shard_project
from support.players import Player
from support.projects import ScratchProject
from support.sandbox import Sandbox, Stack, eventually
from support.snapshots import snapshot
from support.stores import engine_on
from worldstack.keeper.commands import open_store

_RUNS = int(os.environ.get("RUNS", "3"))


def disasters(sandbox: Sandbox, folder: Path) -> None:
    with another_node(sandbox, "spare") as (fault, pods):
        stack, player = _game(sandbox, folder, "nodes", "gate = { replicas = 2 }", pods=pods)

        def drain() -> float:
            with under_load(player) as outcome:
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
        _measure("a node is drained", player, place, drain)
        for name, loss, comeback in (
            ("killed", "kill", "add"),
            ("frozen", "freeze", "thaw"),
            ("cut off", "cut", "heal"),
        ):
            _measure(f"a node is {name}", player, place, partial(lose, loss, comeback))
        sandbox.clear(stack.namespace)

    stack, player = _game(
        sandbox, folder, "storage", f"gate = true\n{BACKUPS}", pins={"nats": "provision", "db": "provision"}
    )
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

    _measure("NATS's volume is deleted, and the engine stopped", player, str, partial(mend, lose_volume_and_engine))
    _measure(
        "the namespace is deleted",
        player,
        str,
        partial(mend, partial(sandbox.kubectl, "delete", "namespace", stack.namespace)),
    )
    sandbox.kubectl("delete", "namespace", stack.namespace)


def backups(sandbox: Sandbox, folder: Path) -> None:
    """The job's own command, as a process beside a real NATS. The memory is that of the largest, which is restic."""
    folder.mkdir()
    for count, megabytes in ((10, 5), (100, 5), (1, 50), (1, 500)):
        place = folder / f"{count}-{megabytes}"
        with engine_on("jetstream", place) as engine:
            store, names = open_store(engine.variables), [f"zone-{number}" for number in range(count)]
            for name in names:
                engine.nats("object", "add", (key := store.snapshot_key(name, "organization")).bucket)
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
                print(
                    f"| {work} of {count} x {megabytes} MB | {cost(sandbox, place, *main, *words, **variables)} | | |",
                    flush=True,
                )
        shutil.rmtree(place)


def _game(sandbox: Sandbox, folder: Path, game: str, tier: str, **config: object) -> tuple[Stack, Player]:
    one_shard_project(sandbox, project := ScratchProject(folder / game), game)
    project.add_tiers(f'[bench]\nextends = "base"\nsnapshots.rate = 100\n{tier}')
    stack = Stack(sandbox, project, "bench", f"{game}-bench", tier="bench", tag="v1", **config)
    return stack, Player(f"http://{game}.bench.test:{sandbox.web_port}/{game}/game", game, "game")


def _measure(name: str, player: Player, prepare: Callable[[], object], fault: Callable[[], float]) -> None:
    seconds, lost = [], 0
    for _ in range(_RUNS):
        prepare()
        player.join(f"player{time.monotonic_ns()}")
        before = player.players()
        seconds.append(fault())
        lost += len(set(before) - set(eventually(player.players)))
    print(
        f"| {name} | {statistics.median(seconds):.1f} s, at most {max(seconds):.1f}; {lost} players lost | | |",
        flush=True,
    )
