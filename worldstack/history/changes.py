"""What Pulumi's steps mean for the game."""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from worldstack.field_paths import FieldPath, leaves, value_at
from worldstack.history.routes import ROUTE_KINDS, hosts_and_paths
from worldstack.k8s.objects.common import (
    COMPONENT_LABEL,
    HELPER_LABEL,
    INSTANCE_LABEL,
    RESTARTS_ANNOTATION,
    REVISION_ANNOTATION,
    SERVICE_LABEL,
    SHARD_LABEL,
    Manifest,
    may_sleep,
    starts_asleep,
)

Effect = Literal["start", "restart", "stop", "remove", "create", "update", "replace", "delete", "run"]

_ROLE_LABELS = {"shard": INSTANCE_LABEL, "service": SERVICE_LABEL, "helper": HELPER_LABEL}
_SHOWN_FIRST = {"shard": 0, "service": 1, "helper": 2, "volume": 3}
_REFERENCES = {
    "NATS_URL": "NATS",
    "DB_DSN": "the database",
    "OTEL_EXPORTER_OTLP_ENDPOINT": "the collector",
    "CARDINAL_ARGUS_AUTH_URL": "auth",
    "CARDINAL_AUTH_MODE": "auth",
}


@dataclass(frozen=True)
class Step:
    """One object, as declared before and after. None where it does not exist."""

    old: Manifest | None
    new: Manifest | None
    is_replaced: bool = False

    @property
    def manifest(self) -> Manifest:
        return self.new or self.old or {}

    @property
    def kind(self) -> str:
        return str(self.manifest["kind"])

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.manifest["metadata"].get("labels", {}))

    @property
    def role(self) -> str | None:
        """Whether the object belongs to a shard, a service or a helper."""
        labels = self.labels
        return next((role for role, label in _ROLE_LABELS.items() if label in labels), None)


@dataclass(frozen=True)
class Change:
    what: str
    """`shard`, `service`, `helper`, `volume`, `migration`, or the kind of any other object."""
    names: tuple[str, ...]
    """Instances of one shard that change alike, or objects of one kind."""
    effect: Effect
    reasons: tuple[str, ...] = ()
    players: str = field(default="", compare=False)
    """For a shard's restart: whether it is `unnoticed`, or their requests are `held` for seconds, or are `failing`.

    It is `asleep` if it has none. For a restart of NATS: whether the worlds are `stalled`, or only `reconnecting`.
    """
    urls: Literal["", "removed", "changed"] = field(default="", compare=False)
    """For a route: what becomes of the URLs that it served."""


def changes_of(steps: Sequence[Step], asleep: Container[str] = ()) -> list[Change]:
    """Workloads come first. The instances of a pool that change alike are one change. `asleep` names instances."""
    added_or_removed = set()
    served = set()
    for step in steps:
        if step.kind == "Deployment" and not (step.old and step.new):
            added_or_removed.add(step.labels.get(INSTANCE_LABEL))
        if step.kind in ROUTE_KINDS and step.new:
            served |= _entrances(step.new)

    groups: dict[tuple[Change, str, str], list[str]] = {}
    for step in steps:
        pool = ""
        if step.role and step.kind in ("Deployment", "StatefulSet"):
            change = _workload_change(step, step.role, step.labels.get(INSTANCE_LABEL) in asleep)
            pool = step.labels.get(SHARD_LABEL, change.names[0])
        elif step.kind == "PersistentVolumeClaim":
            change = _volume_change(step)
        elif step.role == "shard" and step.labels[INSTANCE_LABEL] in added_or_removed:
            continue  # It goes without saying that an instance's Service and route come and go with it.
        else:
            change = _object_change(step, served)
        groups.setdefault((replace(change, names=()), pool, change.players), []).extend(change.names)

    changes = [replace(change, names=_in_natural_order(names)) for (change, _, _), names in groups.items()]
    return sorted(changes, key=lambda each: (_SHOWN_FIRST.get(each.what, len(_SHOWN_FIRST)), each.what, each.names))


def _in_natural_order(names: list[str]) -> tuple[str, ...]:
    """So that game-10 comes after game-9."""
    return tuple(sorted(names, key=lambda name: (len(name), name)))


def _workload_change(step: Step, role: str, is_asleep: bool) -> Change:
    effect, reasons = _workload_effect(step)
    players = _players(step) if role == "shard" and effect == "restart" else ""
    if is_asleep and effect in ("restart", "stop", "update"):
        players = "asleep"
    if is_asleep and step.new and step.new["spec"].get("replicas"):
        effect = "start"
    if effect == "restart" and step.labels.get(COMPONENT_LABEL) == "nats":
        players = "stalled" if step.manifest["spec"]["replicas"] == 1 else "reconnecting"
    return Change(role, (step.labels[_ROLE_LABELS[role]],), effect, reasons, players)


def _volume_change(step: Step) -> Change:
    sizes = [value_at(claim, ("spec", "resources", "requests", "storage")) for claim in (step.old, step.new) if claim]
    size = " -> ".join(dict.fromkeys(sizes))
    return Change("volume", (step.manifest["metadata"]["name"],), _effect(step), (size,))


def _object_change(step: Step, served: set[str]) -> Change:
    """`served` has the entrances of all routes that the run creates or updates."""
    change = Change(step.kind, (step.manifest["metadata"]["name"],), _effect(step))
    if not step.old or _entrances(step.old) <= served:
        return change
    if served:
        return replace(change, reasons=("other URLs",), urls="changed")
    return replace(change, reasons=("its URLs go",), urls="removed")


def _entrances(route: Manifest) -> set[str]:
    """How a route is reached, and for which game. The gate's route and the instances' own routes give the same."""
    entrances = set()
    for host, path in hosts_and_paths(route):
        router = [route["spec"].get(key) for key in ("ingressClassName", "parentRefs", "hostnames", "tls")]
        game_prefix = re.sub(r"(/[^/]+)?/worldengine\..*", "", path)
        entrances.add(str([router, host, game_prefix]))
    return entrances


def _players(step: Step) -> str:
    """A restart is only as smooth as both the old pod and the new can make it."""
    annotation = ("metadata", "annotations", RESTARTS_ANNOTATION)
    ways = {value_at(workload, annotation) or "failing" for workload in (step.old, step.new)}
    if "failing" in ways:
        return "failing"
    if "held" in ways or value_at(step.new, ("spec", "strategy", "type")) == "Recreate":  # A patch may set that.
        return "held"
    return "unnoticed"


def _effect(step: Step) -> Effect:
    if not step.old:
        return "create"
    if not step.new:
        return "delete"
    return "replace" if step.is_replaced else "update"


def _workload_effect(step: Step) -> tuple[Effect, tuple[str, ...]]:
    if not step.new:
        return "remove", ()
    runs = _has_pods(step.new)
    if not step.old:
        if starts_asleep(step.new):
            return "create", ("asleep",)
        return ("start" if runs else "create"), ()
    if runs != _has_pods(step.old):
        return ("start" if runs else "stop"), ()
    reasons = tuple(sorted(set(_reasons(step.old["spec"]["template"], step.new["spec"]["template"]))))
    if runs and (reasons or step.is_replaced):
        return "restart", reasons or ("replaced",)
    if may_sleep(step.new) != may_sleep(step.old) and runs:
        return "update", ("it sleeps when idle" if may_sleep(step.new) else "it no longer sleeps",)
    return "update", reasons


def _has_pods(workload: Manifest) -> bool:
    return bool(workload["spec"].get("replicas", 1))


def _reasons(old: Manifest, new: Manifest) -> Iterator[str]:
    """Images are shown. Of anything else only the name is shown, since users' values may be sensitive."""
    before, after = dict(leaves(old)), dict(leaves(new))
    if before == after and old != new:
        yield "the order of a list"
    for path in before | after:
        is_newly_seeded = path[-1] == "image" and path not in after  # It leaves the declaration, and stays as it is.
        if before.get(path) == after.get(path) or is_newly_seeded:
            continue
        if reason := _reason(path, before.get(path), after.get(path)):
            yield reason


def _reason(path: FieldPath, old: object, new: object) -> str | None:
    match path:
        case ("spec", "initContainers", "restic" | "recovery", *_):
            return "backups"
        case ("spec", "containers" | "initContainers", name, "image") if name != "keeper":
            return f"image {old or 'none'} -> {new}"
        case ("spec", "containers" | "initContainers", _, "env", "WORLDSTACK_IMAGE", *_):
            return None  # It changes with the image, or is handed over with it.
        case ("spec", "initContainers", "keeper", "env", "WORLDSTACK_ENGINE_DIGEST" | "WORLDSTACK_TICK_RATE", *_):
            return None  # These follow from the shard's variables.
        case ("spec", "initContainers", "keeper", "env", name, *_) if not name.startswith("WORLDSTACK_"):
            return None  # A copy of the shard's.
        case ("spec", "initContainers", "keeper", *_) | ("spec", "volumes", "keeper-code", *_):
            return "worldstack's keeper"
        case ("spec", "containers", _, "env", name, *_) if name.startswith("WORLDSTACK_"):
            return "worldstack's keeper"
        case ("spec", "containers", _, "env", name, *_):
            return f"reference to {_REFERENCES[name]}" if name in _REFERENCES else f"variable {name}"
        case ("metadata", "annotations", name) if name.startswith(REVISION_ANNOTATION):
            variable = name.removeprefix(REVISION_ANNOTATION).upper().replace("-", "_")
            return f"reference to {_REFERENCES[variable]}" if variable in _REFERENCES else f"secret of {variable}"
        case ("spec", "containers" | "initContainers", container, "name"):
            return f"container {container}"
        case ("spec", "containers" | "initContainers", _, part, *_) | (_, part, *_):
            return part
    return None
