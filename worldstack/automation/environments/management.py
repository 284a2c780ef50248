"""Short-lived environments: a stack for a branch or a pull request."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from worldstack.automation import stacks
from worldstack.automation.environments.summaries import StackSummary, borrowers_of, read_stack, read_stacks
from worldstack.automation.pulumi import engine
from worldstack.automation.pulumi.events import Report, Run, pulumi_errors
from worldstack.automation.pulumi.workdir import project_with
from worldstack.cluster.client import Cluster
from worldstack.cluster.mutex import mutex
from worldstack.errors import WorldstackError, refuse
from worldstack.files import read_toml, read_yaml
from worldstack.history.record import Record
from worldstack.inputs.lifecycle import Move, is_environment, require_allowed
from worldstack.inputs.project import Project
from worldstack.inputs.sources import Sources, load_sources, sources_of, stack_documents
from worldstack.inputs.tiers import Tier, parse_tiers
from worldstack.k8s.objects import present
from worldstack.k8s.paths import FieldPath
from worldstack.merging import merge
from worldstack.names import dns_label
from worldstack.planning.images import fill_image, image_pattern
from worldstack.planning.plan import Plan, plan


@dataclass(frozen=True)
class Reaped:
    stack: str
    outcome: str
    has_failed: bool = False


class Environments:
    """The environments of a project. Only `up` needs a checkout of the environment's own branch."""

    def __init__(self, project: Project, tier: str | None = None, report: Report = print) -> None:
        tiers = parse_tiers(read_toml(project.tiers_file), source := project.shown(project.tiers_file))
        hosts = [name for name, each in tiers.items() if each.environments and tier in (None, name)]
        if len(hosts) != 1:
            found = f"{', '.join(hosts)} have one; choose with --tier" if hosts else "add one to the tier for them"
            raise WorldstackError(f"{source}: environments need a tier with an `environments` table: {found}.")
        self._project, self._report, self._tier_name = project, report, hosts[0]
        self._tier: Tier = tiers[hosts[0]]
        assert self._tier.environments
        self._policy, self._cluster = self._tier.environments, Cluster(self._tier.context)

    def up(
        self, name: str, *, tag: str, owner: str, branch: str | None = None, pins: Mapping[str, Any] | None = None
    ) -> dict[str, str]:
        """Make or update an environment from this checkout, and return its URLs. `name` comes from `slug`."""
        self._require_environment(name)
        base = stack_documents(self._project, self._policy.base)[0] or {}
        config = {
            "tier": self._tier_name,
            "world": base.get("world", "world.toml"),
            "owner": owner,
            **present(branch=branch, pins=dict(pins or {})),
        }
        sources = sources_of(self._project, name, config | {"tag": tag}, [])
        plan(sources)
        config |= {"world": sources.world.model_dump(mode="json", exclude_defaults=True), **self._images(sources)}
        with self._alone(name):
            known = self._admit(name)
            if record := known.record:
                require_allowed("up", name, known.state)
                config = present(pins=record.config.get("pins")) | config
            return self._deploy(name, config | {"state": "ephemeral", "expires": self._expiry(record)})

    def extend(self, name: str, by: timedelta | None = None) -> datetime:
        """Move the expiry to `by` from now, or the tier's ttl. It never moves closer."""
        with self._moving(name, "extend") as record:
            self._deploy(name, record.config | {"expires": (expires := self._expiry(record, by))})
        return datetime.fromisoformat(expires)

    def sleep(self, name: str) -> None:
        """No pods, the same data and state. The next `up` wakes it."""
        with self._moving(name, "sleep") as record:
            self._deploy(name, record.config | {"asleep": True})

    def freeze(self, name: str) -> None:
        """No pods, no deploys and no expiry, until `thaw`."""
        with self._moving(name, "freeze") as record:
            self._deploy(name, record.config | {"state": "frozen", "expires": None})

    def thaw(self, name: str) -> dict[str, str]:
        with self._moving(name, "thaw") as record:
            awake = {"state": "ephemeral", "asleep": False, "expires": self._expiry(None)}
            return self._deploy(name, record.config | awake)

    def promote(self, name: str, to: str | None = None) -> str:
        """Write the branch's own digests into a standing stack's config, for review, and return that file's name."""
        target = load_sources(self._project, to or self._policy.base)
        with self._moving(name, "promote") as record:
            edits: dict[FieldPath, str | None] = {
                (table, each.id, "image"): record.config[table][each.id]["image"]
                for table, members in (("shards", target.world.shards), ("services", target.world.services))
                for each in members
                if each.id in record.config.get(table, {}) and each.id not in record.config.get("inherited", [])
            }
            if not edits:
                raise WorldstackError(
                    f"Environment {name} runs no image of its own that stack {target.name} could use."
                )
            engine.edit_config(engine.open_stack(self._project, target.name), edits, self._report)
            self._deploy(name, record.config | {"state": "promotion-pending", "expires": None})
        return target.config_file

    def down(self, name: str, timeout: float = 300) -> None:
        """Remove the environment, stack and namespace both. One that does not exist is as good as removed."""
        with self._alone(name):
            known = read_stacks(self._project)
            if not (stack := next((each for each in known if each.name == name), None)):
                self._report(f"There is no environment {name}.")
                return
            require_allowed("down", name, stack.state)
            if borrowers := borrowers_of(self._project, name, known):
                raise WorldstackError(f"Environment {name} is pinned by {borrowers}. Remove those pins first.")
            self._remove(name, timeout)

    def reap(self, *, dry_run: bool = False, timeout: float = 300) -> Iterator[Reaped]:
        """Remove each expired environment. A failure is in the result, and does not stop the rest."""
        known = read_stacks(self._project)
        for name in self._expired(known):
            if borrowers := borrowers_of(self._project, name, known):
                yield Reaped(name, f"expired, but pinned by {borrowers}")
            else:
                yield Reaped(name, "would be removed") if dry_run else self._reap(name, timeout)

    def plan(self, name: str) -> Plan:
        """As last deployed, for the commands that take a stack."""
        self._require_environment(name)
        if not (record := self._read(name).latest):
            raise WorldstackError(f"Environment {name} has never been deployed. Deploy it, or remove it.")
        return plan(sources_of(self._project, name, record.config, []))

    def _is_environment(self, name: str) -> bool:
        return is_environment(name) and name not in self._project.stack_names

    def _require_environment(self, name: str) -> None:
        if not self._is_environment(name):
            raise WorldstackError(f"{name} is a standing stack, not an environment.")

    @contextmanager
    def _workdir(self, name: str, config: Mapping[str, Any] | None) -> Iterator[Project]:
        with project_with(self._project, name, config, keyed_like=self._policy.base) as scratch:
            yield scratch

    @contextmanager
    def _alone(self, name: str) -> Iterator[None]:
        """Pulumi's lock covers one run, and a move is a read and then one or more runs."""
        self._require_environment(name)
        waiting = partial(self._report, f"Waiting for another job on environment {name}")
        with mutex(self._cluster, dns_label(f"worldstack-{self._project.name}-{name}"), waiting):
            yield

    @contextmanager
    def _moving(self, name: str, move: Move) -> Iterator[Record]:
        """Gives the last try, since to deploy an older success would remove whatever that try has added."""
        with self._alone(name):
            known = self._read(name)
            good, tried = known.record, known.attempt
            require_allowed(move, name, good.state if good and move == "thaw" else known.state)
            if not tried or (move in ("extend", "promote") and not (good and _is_alike(good, tried))):
                raise WorldstackError(f"The last deploy of environment {name} failed. Deploy it again, or remove it.")
            yield tried

    def _read(self, name: str) -> StackSummary:
        with self._workdir(name, None) as scratch:
            return read_stack(scratch, name, missing=f"There is no environment {name}.")

    def _admit(self, name: str) -> StackSummary:
        """Make the stack unless it exists. To other jobs, counting and making are one."""
        counting = mutex(self._cluster, dns_label(f"worldstack-{self._project.name}"))
        with self._workdir(name, None) as scratch, pulumi_errors(), counting:
            workspace = engine.workspace(scratch, read_yaml(scratch.stack_file(name)).get("secretsprovider"))
            existing = [each.name for each in workspace.list_stacks() if self._is_environment(each.name)]
            if name not in existing:
                if len(existing) >= self._policy.cap:
                    raise WorldstackError(
                        f"Tier {self._tier_name} allows {self._policy.cap} environments, "
                        f"and has {', '.join(existing)}. "
                        "Remove one with `worldstack env down`, or raise environments.cap."
                    )
                workspace.create_stack(name)
                return StackSummary(name, None)
        return self._read(name)

    def _images(self, sources: Sources) -> dict[str, Any]:
        """For each shard and built service, the commit's image if there is one, or else the base stack's."""
        from worldstack.automation.environments.registry import by_digest  # Slow, and every Pulumi run imports us.

        problems: list[str] = []
        base: Record | None = None
        shards, tables = {shard.id for shard in sources.world.shards}, dict[str, Any]()
        for name in sources.world.sources:
            own = fill_image(sources, image_pattern(sources, name), name, sources.config.tag, problems)
            if not (image := by_digest(own)):
                base = base or read_stack(self._project, self._policy.base).record
                image = by_digest(base.images[name]) if base and name in base.images else None
                tables["inherited"] = [*tables.get("inherited", []), name]
                self._report(f"{name}: there is no {own}, so it runs the image of stack {self._policy.base}")
            if not image:
                problems.append(
                    f"{name}: the registry has neither {own} nor an image that stack {self._policy.base} runs."
                )
            tables = merge(tables, {"shards" if name in shards else "services": {name: {"image": image}}})
        refuse(f"Environment {sources.name}", problems)
        return tables

    def _expiry(self, record: Record | None, by: timedelta | None = None) -> str:
        wanted = datetime.now(UTC).replace(microsecond=0) + (by or self._policy.ttl)
        return max(wanted, record.expires if record and record.expires else wanted).isoformat()

    def _expired(self, known: list[StackSummary]) -> list[str]:
        now = datetime.now(UTC)

        def has_expired(stack: StackSummary) -> bool:
            if not stack.latest:  # Refused or killed before it deployed anything.
                return bool(stack.last_update and stack.last_update.replace(tzinfo=UTC) + self._policy.ttl < now)
            # A push extends the expiry even when its deploy fails.
            records = [each for each in (stack.record, stack.attempt) if each]
            return all(each.state == "ephemeral" and each.expires and each.expires < now for each in records)

        return [each.name for each in known if self._is_environment(each.name) and has_expired(each)]

    def _reap(self, name: str, timeout: float) -> Reaped:
        try:
            with self._alone(name):
                known = read_stacks(self._project)  # Those before it may have taken minutes.
                if name not in self._expired(known) or borrowers_of(self._project, name, known):
                    return Reaped(name, "changed meanwhile")
                self._remove(name, timeout)
        except WorldstackError as error:
            return Reaped(name, str(error), has_failed=True)
        return Reaped(name, "removed")

    def _deploy(self, name: str, config: Mapping[str, Any]) -> dict[str, str]:
        with self._workdir(name, present(**config)) as scratch:
            return stacks.deploy(
                engine.open_stack(scratch, name), Run(self._report), refresh=stacks.mend_claims(scratch, name)
            )

    def _remove(self, name: str, timeout: float) -> None:
        with self._workdir(name, None) as scratch:
            stacks.destroy(scratch, name, self._report, timeout=timeout)
            with pulumi_errors():
                engine.workspace(scratch).remove_stack(name)


def _is_alike(one: Record, other: Record) -> bool:
    return (one.world, one.images, one.state) == (other.world, other.images, other.state)
