"""Refusing one of the game's commands at its gate. Each block is a key of one ConfigMap."""

import json
from collections.abc import Collection
from datetime import UTC, datetime

from worldstack.cluster.api.keeper_status import get_in_pod
from worldstack.errors import WorldstackError, listed
from worldstack.field_paths import value_at
from worldstack.k8s.keeper.gate import BLOCKS_VOLUME, CONTROL_CONTAINER, blocks_name
from worldstack.k8s.objects.common import Manifest, config_map, metadata
from worldstack.k8s.objects.declaration import MANAGER
from worldstack.keeper.formats.gate import BLOCKS_PATH, EVERY_WORLD, Block
from worldstack.keeper.formats.paths import METRICS_PORT
from worldstack.operations.deployed import Deployed, means_all
from worldstack.options.workloads import COMMAND_NAME
from worldstack.validation import choose_from, quoted


def read_blocks(game: Deployed) -> dict[Block, str]:
    """Each with the time at which it was made."""
    found = game.cluster.get(_blocks_config_map(game)) or {}
    return {Block.from_file(name): since for name, since in found.get("data", {}).items()}


def blocks_to_add(game: Deployed, command: str, instance: str | None) -> list[Block]:
    if not COMMAND_NAME.fullmatch(command):
        raise WorldstackError(f"{quoted(command)} is not the name of a command: up to 128 letters, digits, - and _.")
    game.require_deployed()
    if "gate" not in game.helpers:
        raise WorldstackError(f"Stack {game.name} has no gate, which is what blocks a command.")
    if not value_at(game.helpers["gate"], ("spec", "template", "spec", "volumes", BLOCKS_VOLUME)):
        raise WorldstackError(f"Stack {game.name} runs the gate of an earlier worldstack. Deploy it first.")
    if means_all(instance):
        return [Block(command)]
    return [Block(command, name) for name in game.select(instance)]


def blocks_to_lift(game: Deployed, command: str, instance: str | None) -> list[Block]:
    existing = read_blocks(game)
    of_command = [each for each in existing if each.command == command]
    if not of_command:
        choices = choose_from(command, sorted({each.command for each in existing}))
        raise WorldstackError(f"Stack {game.name} blocks no command {quoted(command)}. {choices}")
    if means_all(instance):
        return of_command
    if Block(command) in existing:
        raise WorldstackError(f"{command} is blocked in every world, and can be lifted only in all of them at once.")
    names = game.select(instance)
    chosen = [each for each in of_command if each.instance in names]
    if not chosen:
        raise WorldstackError(f"{command} is blocked only in {where(of_command)}.")
    return chosen


def add_blocks(game: Deployed, blocks: Collection[Block]) -> None:
    """Returns once every replica of the gate refuses them."""
    files = {each.file for each in blocks}
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    game.cluster.apply(_blocks_config_map(game), MANAGER)
    game.cluster.merge(_blocks_config_map(game), {"data": dict.fromkeys(files, now)})
    game.await_gates(lambda replica: files <= _files_in_force(game, replica), "blocked it")


def lift_blocks(game: Deployed, blocks: Collection[Block]) -> None:
    """Returns once no replica of the gate refuses them."""
    files = {each.file for each in blocks}
    game.cluster.merge(_blocks_config_map(game), {"data": dict.fromkeys(files)})
    game.await_gates(lambda replica: not files & _files_in_force(game, replica), "lifted the block")


def where(blocks: Collection[Block]) -> str:
    instances = [each.instance for each in blocks]
    return "every world" if EVERY_WORLD in instances else listed(instances)


def _files_in_force(game: Deployed, replica: Manifest) -> set[str]:
    return set(json.loads(get_in_pod(game.cluster, replica, CONTROL_CONTAINER, METRICS_PORT, BLOCKS_PATH)))


def _blocks_config_map(game: Deployed) -> Manifest:
    return config_map(metadata(blocks_name(game.plan.world), game.namespace))
