"""The logs of an instance, a pool, a service, a helper or the last migration."""

import json
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any

from worldstack.cluster.api.logs import log_lines
from worldstack.cluster.api.pods import PodIndex, current
from worldstack.errors import WorldstackError
from worldstack.k8s.game.migrations import MIGRATION_COMPONENT
from worldstack.k8s.objects.common import COMPONENT_LABEL, Manifest
from worldstack.operations.deployed import Deployed


def pods_called(game: Deployed, name: str) -> dict[str, Manifest]:
    """By what to call each. A shard or service wins over a helper of the same name."""
    everything = game.cluster.find("v1", "Pod", game.namespace)
    index, found = PodIndex(everything), dict[str, list[Manifest]]()
    if name in game.helpers and name not in game.workloads:
        found = {name: current(index.of(game.helpers[name]))}
    elif name == MIGRATION_COMPONENT and name not in game.workloads:
        ran = [pod for pod in everything if pod["metadata"].get("labels", {}).get(COMPONENT_LABEL) == name]
        found = {name: sorted(ran, key=lambda pod: pod["metadata"]["creationTimestamp"])[-1:]}
    else:
        names = game.select(name, services=True, others=[*game.helpers])
        found = {each: current(index.of(game.workloads[each])) for each in names}
    if not any(found.values()):
        raise WorldstackError(f"{name} has no pod. `worldstack status {game.name}` says why.")
    return {each if len(own) == 1 else pod["metadata"]["name"]: pod for each, own in found.items() for pod in own}


def lines_of(game: Deployed, pods: dict[str, Manifest], **query: Any) -> Iterator[tuple[str, str]]:
    """Each with its pod's name. When following they come as they are written, and otherwise pod by pod."""
    if not query.get("follow"):
        yield from ((name, line) for name, pod in pods.items() for line in log_lines(game.cluster, pod, **query))
        return
    arrivals = SimpleQueue[tuple[str, str] | None]()

    def follow(name: str) -> None:
        try:
            for line in log_lines(game.cluster, pods[name], **query):
                arrivals.put((name, line))
        except WorldstackError as error:
            arrivals.put((name, f"{error}\n"))
        finally:
            arrivals.put(None)

    for name in pods:
        Thread(target=follow, args=[name], daemon=True).start()
    for _ in pods:
        yield from iter(arrivals.get, None)


def readable(line: str) -> str:
    """The engine's JSON as `time LEVEL message key=value`. A player's text in it must not steer the terminal."""
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(line), dict) and fields.keys() & {"message", "level"}:
            head = [fields.pop("time", ""), f"{str(fields.pop('level', '')).upper():<5}", fields.pop("message", "")]
            rest = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in fields.items())
            line = " ".join(map(str, [*head, *rest])).strip()
    return (
        "".join(each if each.isprintable() or each == "\t" else ascii(each)[1:-1] for each in line.rstrip("\r\n"))
        + "\n"
    )
