"""Each setting of a stack, its value, and where that came from."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from worldstack.config.images import to_build
from worldstack.config.plan import Plan
from worldstack.config.references import KINDS
from worldstack.config.settings import ADDED_UP
from worldstack.config.stack import TIER_KEYS, StackConfig
from worldstack.errors import redact
from worldstack.k8s.options import EVERY
from worldstack.k8s.paths import FieldPath, value_at
from worldstack.k8s.workloads import service_settings, shard_settings
from worldstack.validation import given, overlay

DEFAULT = "default"

_SHOWN_APART = {"references", "pins", "shards", "instances", "services", "provisioned", "extends", *ADDED_UP}


@dataclass(frozen=True)
class Setting:
    name: str
    value: Any
    source: str


def explain(plan: Plan) -> list[Setting]:
    return [*_stack_wide(plan), *_references(plan), *_workloads(plan), *_lists(plan)]


def _stack_wide(plan: Plan) -> Iterator[Setting]:
    sources = plan.sources
    values: dict[str, Any] = (
        sources.config.model_dump(mode="json", include={"tier", "world"})
        | sources.tier.model_dump(mode="json", include=set(TIER_KEYS))
        | sources.config.model_dump(mode="json", include=set(StackConfig.model_fields) - {"host"})
        | sources.settings.model_dump(mode="json")
        | {"namespace": plan.namespace}
    )
    if plan.game.routing:
        values["routing"]["host"] = plan.game.routing.host
    for path, value in _flatten({key: value for key, value in values.items() if key not in _SHOWN_APART}):
        shorthand: dict[FieldPath, list[FieldPath]] = {
            ("routing", "host"): [("host",), path],
            ("snapshots", "storage"): [path, ("snapshots",)],
        }
        yield _setting(path, value, _source(plan, shorthand.get(path, [path])))


def _references(plan: Plan) -> Iterator[Setting]:
    for kind in (*KINDS, "auth"):
        source = _source(plan, [("pins", kind), ("references", kind)], whole=True)
        if kind == "auth":
            yield _setting(("references", kind), plan.game.argus_auth_url or "dev", source)
        elif reference := plan.references.get(kind):  # type: ignore[call-overload]
            written = given(reference)
            yield _setting(
                ("references", kind), reference.address if written.keys() == {"address"} else written, source
            )
        elif kind == "db" and plan.world.config_db:
            yield Setting("references.db", f"service {plan.world.config_db.id}", plan.sources.config.world_name)
        else:
            unneeded = kind == "db" and not plan.world.needs_database
            yield Setting(f"references.{kind}", "none", "no service needs one" if unneeded else source)
    for kind in KINDS:
        if helper := getattr(plan.helpers, kind):
            fields = set(type(getattr(plan.sources.settings.provisioned, kind)).model_fields)
            for path, value in _flatten(helper.model_dump(include=fields), ("provisioned", kind)):
                yield _setting(path, value, _source(plan, [path, *_general(path[2:])]))


def _workloads(plan: Plan) -> Iterator[Setting]:
    sources = plan.sources
    written = {shard.id: given(shard) for shard in sources.world.shards} | {
        each.id: given(each) for each in sources.world.services
    }
    effective = {
        ("shards", shard.id): overlay(
            {"log_level": shard.log_level}, given(shard_settings(shard, plan.game)), {"pool_size": shard.pool_size}
        )
        for shard in plan.world.shards
    }
    effective |= {("services", each.id): given(service_settings(each, plan.game)) for each in plan.world.services}
    for (table, name), values in effective.items():
        for path, value in _flatten(values):
            own = _source(plan, [(table, name, *path)])
            shared = _source(plan, [(table, EVERY, *path), *_general(path)])
            in_world = sources.config.world_name if value_at(written[name], path) is not None else DEFAULT
            # What world.toml says of one workload beats "*", except where "*" exists to replace it.
            order = [own, shared, in_world] if path[0] in ("pool_size", "log_level") else [own, in_world, shared]
            if path == ("image",) and name in to_build(sources):
                order = ["worldstack build"]
            elif path == ("image",):
                order.append(_source(plan, [("image",)]))
            elif path == ("pool_size",) and value == sources.tier.max_pool_size and own == DEFAULT:
                order.insert(0, _source(plan, [("max_pool_size",)]))
            yield _setting((table, name, *path), value, next((each for each in order if each != DEFAULT), DEFAULT))
    for name, options in plan.game.instances.items():
        for path, value in _flatten(given(options), ("instances", name)):
            yield _setting(path, value, _source(plan, [path]))


def _lists(plan: Plan) -> Iterator[Setting]:
    for key in ADDED_UP:
        for source, document in plan.sources.documents.items():
            for entry in document.get(key, []):
                named = (
                    entry.get("target") or f"{entry['kind']}/{entry['metadata']['name']}"
                    if isinstance(entry, dict)
                    else entry
                )
                yield Setting(key, named, source)


def _general(path: FieldPath) -> list[FieldPath]:
    """Where a setting of one workload may have been given for all of them."""
    return [("pods", *path), *([path] if path == ("storage_class",) else [])]


def _source(plan: Plan, paths: Iterable[FieldPath], whole: bool = False) -> str:
    """The last document to give the first of these paths that any gives. Unless `whole`, a table is no value."""
    for path in paths:
        for source in list(plan.sources.documents)[::-1]:
            value = value_at(plan.sources.documents[source], path)
            if value is not None and (whole or not isinstance(value, dict) or "secret" in value):
                return source
    return DEFAULT


def _flatten(values: Mapping[str, Any], path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and not {"name", "key"} <= value.keys():
            yield from _flatten(value, (*path, key))
        elif value not in (None, []):
            yield (*path, key), value


def _setting(path: FieldPath, value: Any, source: str) -> Setting:
    return Setting(".".join(path), redact(value) if isinstance(value, str) else value, source)
