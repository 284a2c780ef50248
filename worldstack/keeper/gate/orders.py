"""What `worldstack close` and `worldstack block` have ordered. Each order is a file of a mounted ConfigMap."""

from pathlib import Path

from worldstack.keeper.formats.gate import Block
from worldstack.keeper.formats.paths import GATE_BLOCKS, GATE_CLOSED
from worldstack.keeper.gate.proxy import CLOSED, Proxy


def visible_files(folder: str) -> list[Path]:
    """A ConfigMap's folder also has the kubelet's own entries, which start with a dot."""
    return sorted(Path(folder).glob("[!.]*"))


def is_closed() -> bool:
    return bool(visible_files(GATE_CLOSED))


def apply_orders(proxy: Proxy) -> list[str]:
    """Returns the file of each block."""
    proxy.set_flag(CLOSED, is_closed())
    files = [path.name for path in visible_files(GATE_BLOCKS)]
    commands: dict[str, list[str]] = {}
    for block in map(Block.from_file, files):
        commands.setdefault(block.instance, []).append(block.command)
    proxy.set_blocks(commands)
    return files
