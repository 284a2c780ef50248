"""Each setting of a stack, its value, and where that came from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from worldstack.field_paths import FieldPath
from worldstack.inputs.references import KINDS
from worldstack.inputs.settings import ADDED_UP
from worldstack.inputs.stack import TIER_KEYS, StackConfig
from worldstack.k8s.objects.common import key_of
from worldstack.k8s.objects.settings import service_settings, shard_settings, workload_settings
from worldstack.merging import Traced, merge, origin_of, traced
from worldstack.planning.extra_objects import unlisted
from worldstack.planning.images import to_build
from worldstack.planning.plan import Plan
from worldstack.redaction import HIDDEN, is_secret_name, redact
from worldstack.validation import given
from worldstack.world import Service, Shard

_SECRETS = (("checkpoints", "webhook"), ("backups", "key"))
_SHOWN_APART = {
    "references",
    "pins",
    "shards",
    "instances",
    "services",
    "provisioned",
    "extends",
    "unset",
    "given_tag",
    "own_settings",
    *ADDED_UP,
}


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
        | sources.request.as_config_keys()
        | sources.settings.model_dump(mode="json")
        | {"namespace": plan.namespace}
    )
    if plan.game.routing:
        values["routing"]["host"] = plan.game.routing.host
    origins = sources.origins
    other_spellings: dict[FieldPath, str] = {("routing", "host"): "host", ("snapshots", "storage"): "snapshots"}
    for path, value in _flatten({key: value for key, value in values.items() if key not in _SHOWN_APART}):
        spelt = origins.get(other_spellings.get(path, ""))
        yield _setting(path, value, spelt.origin if isinstance(spelt, Traced) else origin_of(origins, *path))


def _references(plan: Plan) -> Iterator[Setting]:
    origins = plan.sources.origins
    for kind in KINDS:
        path = ("references", kind)
        origin = origin_of(origins, *path)
        if written := given(plan.references.get(kind)):
            yield _setting(path, written["address"] if written.keys() == {"address"} else written, origin)
        elif kind == "db" and plan.world.config_db:
            yield _setting(path, f"service {plan.world.config_db.id}", plan.sources.config.world_name)
        else:
            yield _setting(path, "none", origin)
    yield _setting(("references", "auth"), plan.game.argus_auth_url or "dev", origin_of(origins, "references", "auth"))
    for kind in KINDS:
        if helper := getattr(plan.helpers, kind):
            own = merge(_pick(origins, "storage_class"), origins.get("provisioned", {}).get(kind, {}))
            fields = set(type(getattr(plan.sources.settings.provisioned, kind)).model_fields)
            yield from _settings(("provisioned", kind), helper.model_dump(include=fields), own)


def _workloads(plan: Plan) -> Iterator[Setting]:
    sources, origins = plan.sources, plan.sources.origins
    built = traced({name: {"image": ""} for name in to_build(sources)}, "worldstack build")

    def origins_for(table: str, member: Shard | Service) -> dict[str, Any]:
        in_world = traced(given(member), sources.config.world_name)
        declared = _pick(in_world, "resources", "image", "env")
        written = workload_settings(origins.get("pods", {}), origins.get(table, {}), member.id, declared)
        return merge(_pick(origins, "image", "storage_class"), in_world, written, built.get(member.id, {}))

    for written, shard in zip(sources.world.shards, plan.world.shards, strict=True):
        own = origins_for("shards", written)
        is_set = origin_of(origins, "shards", shard.id, "pool_size")
        if shard.pool_size == sources.tier.max_pool_size and "max_pool_size" in origins and not is_set:
            own["pool_size"] = origins["max_pool_size"]
        values = {"log_level": shard.log_level, **given(shard_settings(shard, plan.game)), "pool_size": shard.pool_size}
        yield from _settings(("shards", shard.id), values, own)
    for service in plan.world.services:
        values = given(service_settings(service, plan.game))
        yield from _settings(("services", service.id), values, origins_for("services", service))
    for name, options in plan.game.instances.items():
        yield from _settings(("instances", name), given(options), origins["instances"].get(name))


def _lists(plan: Plan) -> Iterator[Setting]:
    for key in ADDED_UP:
        for entry, origin in plan.sources.origins.get(key, []):
            if key == "objects":
                names = [key_of(each) if isinstance(each, dict) else each for each in unlisted([entry])]
            elif key == "patches":
                names = [entry["target"]]
            else:
                names = [entry]
            for name in names:
                yield Setting(key, name, origin)


def _pick(table: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: table[key] for key in keys if key in table}


def _settings(prefix: FieldPath, values: Mapping[str, Any], origins: object) -> Iterator[Setting]:
    return (_setting((*prefix, *path), value, origin_of(origins, *path)) for path, value in _flatten(values))


def _flatten(values: Mapping[str, Any], path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    for key, value in values.items():
        is_table = isinstance(value, dict) and not {"name", "key"} <= value.keys()  # A SecretRef stays whole.
        if is_table:
            yield from _flatten(value, (*path, key))
        elif value not in (None, []):
            yield (*path, key), value


def _setting(path: FieldPath, value: Any, origin: str | None) -> Setting:
    is_secret = (
        path[-2:] in _SECRETS
        or path[-2:-1] == ("export_headers",)
        or (path[-2:-1] == ("env",) and is_secret_name(path[-1]))
    )
    if isinstance(value, str):
        value = HIDDEN if is_secret else redact(value)
    return Setting(".".join(path), value, origin or "default")
