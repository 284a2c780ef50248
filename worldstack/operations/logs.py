"""The logs of an instance, a pool, a service, a helper, or the last migration or rehearsal."""

import json
from collections.abc import Iterator
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

from worldstack.cluster.api import pods
from worldstack.cluster.api.logs import log_lines
from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import COMPONENT_LABEL, Manifest
from worldstack.k8s.objects.jobs import MIGRATION_COMPONENT, REHEARSAL_COMPONENT
from worldstack.keeper.formats.rehearsal import ENGINE
from worldstack.keeper.formats.text import printable
from worldstack.operations.deployed import Deployed


class LogLine(NamedTuple):
    source: str
    """The instance or the pod that wrote it. It is empty if only one pod is read."""
    text: str
    """With its line break."""


def read_logs(game: Deployed, name: str, *, follow: bool, **query: Any) -> Iterator[LogLine]:
    """When following, lines come as they are written. Otherwise they come pod by pod."""
    sources = _pods_called(game, name)
    if name == REHEARSAL_COMPONENT and not game.has_workload(name):
        query["container"] = query.get("container") or ENGINE
    if len(sources) == 1:
        (pod,) = sources.values()
        sources = {"": pod}
    if follow:
        return _follow(game, sources, query)
    return _read(game, sources, query)


def readable(line: str) -> str:
    """Rewrite the engine's JSON as `time LEVEL message key=value`, and escape whatever could steer a terminal."""
    text = _from_json(line) or line.rstrip("\r\n")
    return printable(text) + "\n"


def _pods_called(game: Deployed, name: str) -> dict[str, Manifest]:
    """Find the pods that a name means, by what to call each in the output."""
    found = {}
    for owner, own in _pods_by_owner(game, name).items():
        if len(own) == 1:
            found[owner] = own[0]
        else:
            found |= {pod["metadata"]["name"]: pod for pod in own}
    if not found:
        game.require_deployed()
        raise WorldstackError(f"{name} has no pod. `worldstack status {game.name}` says why.")
    return found


def _pods_by_owner(game: Deployed, name: str) -> dict[str, list[Manifest]]:
    """A shard or service wins over a helper of the same name."""
    if not game.has_workload(name):
        if name == MIGRATION_COMPONENT:
            migrations = pods.find(game.cluster, game.namespace, {COMPONENT_LABEL: MIGRATION_COMPONENT})
            return {name: pods.oldest_first(migrations)[-1:]}
        if name == REHEARSAL_COMPONENT:
            return {name: pods.find(game.cluster, game.namespace, {COMPONENT_LABEL: REHEARSAL_COMPONENT})}
        if name in game.helpers:
            return {name: pods.current(pods.of_workload(game.cluster, game.helpers[name]))}
    names = game.select(name, services=True, others=list(game.helpers))
    own = game.pods()
    return {each: pods.current(own[each]) for each in names}


def _read(game: Deployed, sources: dict[str, Manifest], query: dict[str, Any]) -> Iterator[LogLine]:
    for source, pod in sources.items():
        for text in log_lines(game.cluster, pod, **query):
            yield LogLine(source, text)


def _follow(game: Deployed, sources: dict[str, Manifest], query: dict[str, Any]) -> Iterator[LogLine]:
    arrivals = SimpleQueue[LogLine | None]()

    def follow_one(source: str) -> None:
        try:
            for text in log_lines(game.cluster, sources[source], follow=True, **query):
                arrivals.put(LogLine(source, text))
        except WorldstackError as error:
            arrivals.put(LogLine(source, f"{error}\n"))
        finally:
            arrivals.put(None)

    for source in sources:
        Thread(target=follow_one, args=[source], daemon=True).start()
    still_open = len(sources)
    while still_open:
        line = arrivals.get()
        if line is None:
            still_open -= 1
        else:
            yield line


def _from_json(line: str) -> str | None:
    """Returns None if the line is not one of the engine's."""
    try:
        fields = json.loads(line)
        if not isinstance(fields, dict) or not ("message" in fields or "level" in fields):
            return None
        time = fields.pop("time", "")
        level = str(fields.pop("level", "")).upper()
        message = fields.pop("message", "")
        rest = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in fields.items()]
        return " ".join([f"{time} {level:<5} {message}", *rest]).strip()
    except (ValueError, RecursionError):
        return None
