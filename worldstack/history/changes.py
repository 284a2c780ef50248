"""What Pulumi's steps mean for the game."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from worldstack.field_paths import FieldPath, leaves, value_at
from worldstack.k8s.objects.common import (
    HELPER_LABEL,
    INSTANCE_LABEL,
    RESTARTS_ANNOTATION,
    REVISION_ANNOTATION,
    SERVICE_LABEL,
    SHARD_LABEL,
    Manifest,
)

Effect = Literal["start", "restart", "stop", "remove", "create", "update", "replace", "delete", "run"]
Gate = Literal["restart", "data-loss", "change"]

URLS_GO = "its URLs go"
ROUTE_KINDS = {"Ingress": "networking.k8s.io/v1", "HTTPRoute": "gateway.networking.k8s.io/v1"}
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


@dataclass(frozen=True)
class Change:
    what: str
    """`shard`, `service`, `helper`, `volume`, `migration`, or the kind of any other object."""
    names: tuple[str, ...]
    """Instances of one shard that change alike, or objects of one kind."""
    effect: Effect
    reasons: tuple[str, ...] = ()
    players: str = field(default="", compare=False)
    """For a shard's restart: whether it is `unnoticed`, or their requests are `held` for seconds, or are `failing`."""


@dataclass(frozen=True)
class Preview:
    stack: str
    changes: list[Change] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    """Those that the stack config consents to. Any other is a refusal."""
    refusals: list[str] = field(default_factory=list)
    """Why `up` would stop, conflicts included. The changes may then be incomplete."""
    unchecked: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    is_first: bool = False
    """Whether the stack has no instance yet."""
    knows_losses: bool = True
    """False if the program did not report them. Any change then trips every gate."""
    gone: list[str] = field(default_factory=list)
    """Objects that the stack has made, and that the cluster no longer has. `up` makes them again."""

    @property
    def loses_data(self) -> bool:
        effects = {(each.what, each.effect) for each in self.changes}
        return bool(self.losses or effects & {("shard", "remove"), ("volume", "delete"), ("volume", "replace")})

    @property
    def moves_urls(self) -> bool:
        """Whether a route of an instance that stays would go, or lead elsewhere."""
        return any(each.what in ROUTE_KINDS and each.reasons for each in self.changes)

    def trips(self, gate: Gate) -> bool:
        """Each gate is also tripped by what is worse."""
        effects = {(each.what, each.effect) for each in self.changes}
        loses_data = self.loses_data or bool(self.changes and not self.knows_losses)
        disturbs = self.moves_urls or any(
            what in ("shard", "service", "helper") and effect in ("restart", "stop", "remove")
            for what, effect in effects
        )
        return {
            "data-loss": loses_data,
            "restart": loses_data or disturbs,
            "change": bool(self.changes or self.losses),
        }[gate]


def changes_of(steps: Sequence[Step]) -> list[Change]:
    """Workloads first, with the instances of a pool that change alike as one change."""
    groups: dict[tuple[str, str, Effect, tuple[str, ...], str], list[str]] = {}
    come_or_go = {
        each.labels.get(INSTANCE_LABEL) for each in steps if each.kind == "Deployment" and not (each.old and each.new)
    }
    served = {origin for each in steps if each.kind in ROUTE_KINDS and each.new for origin in _origins(each.new)}
    for step in steps:
        kind, name, labels = step.kind, step.manifest["metadata"]["name"], step.labels
        roles = {"shard": INSTANCE_LABEL, "service": SERVICE_LABEL, "helper": HELPER_LABEL}
        role = next((role for role, label in roles.items() if label in labels), None)
        if role and kind in ("Deployment", "StatefulSet"):
            effect, reasons = _workload_effect(step)
            players = _players(step) if (role, effect) == ("shard", "restart") else ""
            key = (role, labels.get(SHARD_LABEL, labels[roles[role]]), effect, reasons, players)
            groups.setdefault(key, []).append(labels[roles[role]])
        elif kind == "PersistentVolumeClaim":
            size = ("spec", "resources", "requests", "storage")
            sizes = dict.fromkeys(value_at(each, size) for each in (step.old, step.new) if each)
            groups.setdefault(("volume", "", _effect(step), (" -> ".join(sizes),), ""), []).append(name)
        elif role != "shard" or labels[INSTANCE_LABEL] not in come_or_go:  # Those go without saying.
            is_moved = kind in ROUTE_KINDS and step.old and not _origins(step.old) <= served
            groups.setdefault(
                (kind, "", _effect(step), (("other URLs",) if served else (URLS_GO,)) if is_moved else (), ""), []
            ).append(name)
    order = {"shard": 0, "service": 1, "helper": 2, "volume": 3}
    changes = [
        Change(what, tuple(sorted(names, key=lambda name: (len(name), name))), effect, reasons, players)
        for (what, _, effect, reasons, players), names in groups.items()
    ]
    return sorted(changes, key=lambda each: (order.get(each.what, 4), each.what, each.names))


def _origins(route: Manifest) -> set[str]:
    """How a route is reached, and for which game. The gate's route and the instances' own give the same URLs."""
    spec, found = route.get("spec", {}), set[str]()
    way_in = [spec.get(key) for key in ("ingressClassName", "parentRefs", "hostnames", "tls")]
    for rule in spec.get("rules", []):
        paths = [each.get("path", "") for each in rule.get("http", {}).get("paths", [])]
        for path in paths + [each.get("path", {}).get("value", "") for each in rule.get("matches", [])]:
            found.add(str([way_in, rule.get("host"), re.sub(r"(/[^/]+)?/worldengine\..*", "", path)]))
    return found


def _players(step: Step) -> str:
    """A restart is only as smooth as both the old pod and the new can make it."""
    ways = {
        value_at(each, ("metadata", "annotations", RESTARTS_ANNOTATION)) or "failing" for each in (step.old, step.new)
    }
    ways |= {"held"} if value_at(step.new, ("spec", "strategy", "type")) == "Recreate" else set()  # By a patch.
    return next(way for way in ("failing", "held", "unnoticed") if way in ways)


def _effect(step: Step) -> Effect:
    return "create" if not step.old else "delete" if not step.new else "replace" if step.is_replaced else "update"


def _workload_effect(step: Step) -> tuple[Effect, tuple[str, ...]]:
    ran, runs = (bool(each and each["spec"].get("replicas", 1)) for each in (step.old, step.new))
    if not step.new:
        return "remove", ()
    if not step.old or ran != runs:
        return ("start" if runs else "stop" if ran else "create"), ()
    reasons = tuple(sorted(set(_reasons(step.old["spec"]["template"], step.new["spec"]["template"]))))
    if runs and (reasons or step.is_replaced):
        return "restart", reasons or ("replaced",)
    return "update", reasons


def _reasons(old: Manifest, new: Manifest) -> Iterator[str]:
    """Images are shown. Of anything else only the name is, since users' values may be sensitive."""
    before, after = dict(leaves(old)), dict(leaves(new))
    if before == after and old != new:
        yield "the order of a list"
    for path in before | after:
        # A seeded image that leaves the declaration stays as it is.
        if before.get(path) != after.get(path) and (path[-1] != "image" or path in after):
            yield from filter(None, [_reason(path, before.get(path), after.get(path))])


def _reason(path: FieldPath, old: object, new: object) -> str | None:
    match path:
        case ("spec", "initContainers", "restic" | "recovery", *_):
            return "backups"
        case ("spec", "containers" | "initContainers", name, "image") if name != "keeper":
            return f"image {old or 'none'} -> {new}"
        case ("spec", "containers" | "initContainers", _, "env", "WORLDSTACK_IMAGE", *_):
            return None  # It changes with the image, or is handed over with it.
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
