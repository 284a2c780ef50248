"""Short-lived environments: a stack for a branch or a pull request."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial, reduce
from typing import Any, Self

from worldstack.automation import checkout, stacks
from worldstack.automation.environments import images, own_settings
from worldstack.automation.environments.retirements import note_retirement
from worldstack.automation.environments.secrets import copy_secrets, secrets_to_copy
from worldstack.automation.environments.summaries import StackSummary, borrowers_of, read_stack, read_stacks
from worldstack.automation.pulumi import engine
from worldstack.automation.pulumi.events import Run, pulumi_errors
from worldstack.automation.pulumi.workdir import project_with
from worldstack.automation.releases.edits import Edit
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.mutex import mutex
from worldstack.cluster.apply.namespaces import remove_namespace
from worldstack.errors import WorldstackError, warnings_to
from worldstack.field_paths import FieldPath, value_at, with_value
from worldstack.files import read_yaml
from worldstack.history.record import Record
from worldstack.inputs.lifecycle import Move, is_environment, require_allowed
from worldstack.inputs.project import Project
from worldstack.inputs.sources import load_sources, sources_of
from worldstack.inputs.tiers import Tier, read_tiers
from worldstack.k8s.objects.common import OWNER_LABEL, present
from worldstack.k8s.objects.declaration import owner_of
from worldstack.merging import merge
from worldstack.names import dns_label
from worldstack.planning.images import MIGRATIONS, to_build
from worldstack.planning.plan import Plan, plan, plan_for_any_tag
from worldstack.progress import Report


@dataclass(frozen=True)
class Reaped:
    stack: str
    outcome: str
    has_failed: bool = False


class Environments:
    """The environments of a project. Only `up` needs a checkout of the environment's own branch."""

    def __init__(self, project: Project, tier: str | None = None, report: Report = print) -> None:
        tiers, source = read_tiers(project), project.shown(project.tiers_file)
        hosts = [name for name, each in tiers.items() if each.environments and tier in (None, name)]
        shared = [name for name in hosts if not tiers[name].load]  # A laptop's is taken only when it is named.
        if len(hosts := shared or hosts) != 1:
            found = f"{', '.join(hosts)} have one; choose with --tier" if hosts else "add one to the tier for them"
            raise WorldstackError(f"{source}: environments need a tier with an `environments` table: {found}.")
        self._project, self._report, self._tier_name = project, report, hosts[0]
        self._tier: Tier = tiers[hosts[0]]
        assert self._tier.environments
        self._policy, self._cluster = self._tier.environments, Cluster(self._tier.context)

    @classmethod
    def holding(cls, project: Project, name: str, report: Report = print) -> Self:
        """Those of the tier that this environment is on."""
        tiers = read_tiers(project)
        hosts = [tier for tier, each in tiers.items() if each.environments]
        known = cls(project, hosts[0], report)._find(name) if len(hosts) > 1 else None
        tier = known.latest.tier if known and known.latest else None
        return cls(project, tier if tier in hosts else None, report)

    def up(
        self,
        name: str,
        *,
        tag: str | None = None,
        owner: str | None = None,
        branch: str | None = None,
        pins: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        unset: Iterable[str] = (),
    ) -> dict[str, str]:
        """Make or update an environment from this checkout, and return its URLs. `name` comes from `slug`.

        `settings` are by path, such as `shards.game.pool_size`. They are kept until a later run has them in `unset`.
        """
        self._require_environment(name)
        own_settings.as_config(settings or {})
        project = self._project
        with warnings_to(lambda _: None):  # They are the base stack's.
            base = plan_for_any_tag(project, self._policy.base)
        is_built_here = not tag and bool(self._tier.load and to_build(base.sources))
        with self._alone(name):
            known = self._find(name)
            require_allowed("up", name, known.state if known and known.record else None)
            last = known.latest if known else None
            if last and last.tier != self._tier_name:
                raise WorldstackError(f"Environment {name} is on tier {last.tier}. Give that, or remove it first.")
            before = last.config if last else {}
            own = own_settings.updated(before.get("own_settings", {}), settings or {}, unset)
            config = {"tier": self._tier_name, "world": base.sources.config.world} | present(
                owner=owner or before.get("owner") or checkout.who(project),
                branch=branch or before.get("branch"),
                pins=dict(pins or before.get("pins", {})),
                host=self._own_host() if is_built_here else None,
                own_settings=own,
                repository=checkout.repository(project),
                commit=checkout.commit(project),
                migrations=None if self._tier.migrations else base.sources.document.get("migrations"),
            )
            config = merge(config, own_settings.as_config(own))
            tagged = {} if is_built_here else {"tag": tag or checkout.commit_as_tag(project)}
            planned = plan(sources := sources_of(project, name, config | tagged, []))
            copies = secrets_to_copy(planned, base)
            if is_built_here:
                chosen = images.built_here(sources, self._report)
            else:
                record = known.record if known else None
                chosen = images.from_registry(
                    sources, record, lambda: read_stack(project, base.sources.name).record, self._report
                )
            if not known:
                self._admit(name)
            copy_secrets(self._cluster, planned, copies)
            config = merge(config, chosen) | {"world": sources.world.model_dump(mode="json", exclude_defaults=True)}
            return self._deploy(name, config | {"state": "ephemeral", "expires": self._expiry(None)})

    def extend(self, name: str, by: timedelta | None = None) -> datetime:
        """Move the expiry to `by` from now, or the tier's ttl. It never moves closer."""
        with self._moving(name, "extend") as record:
            self._deploy(name, record.config | {"expires": (expires := self._expiry(record, by))})
        return datetime.fromisoformat(expires)

    def sleep(self, name: str) -> None:
        """No pods, the same data and state, until `wake` or the next `up`."""
        with self._moving(name, "sleep") as record:
            self._deploy(name, record.config | {"asleep": True})

    def wake(self, name: str) -> dict[str, str]:
        """With the images that it had, and at least the tier's ttl to live."""
        with self._moving(name, "wake") as record:
            expiry = {"expires": self._expiry(record)} if record.state == "ephemeral" else {}
            return self._deploy(name, record.config | {"asleep": False} | expiry)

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
            members = [("shards", each.id) for each in target.world.shards]
            members += (("services", each.id) for each in target.world.services)
            settings: dict[str, FieldPath] = {member: (table, member, "image") for table, member in members}
            settings |= {MIGRATIONS: ("migrations", "image")} if target.settings.migrations else {}
            pins = {
                setting: image
                for member, setting in settings.items()
                if (image := value_at(record.config, setting)) and member not in record.config.get("inherited", [])
            }
            if not pins:
                raise WorldstackError(
                    f"Environment {name} runs no image of its own that stack {target.name} could use."
                )
            config = reduce(lambda config, pin: with_value(config, *pin), pins.items(), dict(target.document))
            list(map(self._report, (edit := Edit(self._project, target.name, config)).describe()))
            edit.write()
            self._deploy(name, record.config | {"state": "promotion-pending", "expires": None})
        return target.config_file

    def down(self, name: str, timeout: float = 300, reason: str | None = None) -> None:
        """Remove the environment, stack and namespace both. One that does not exist is as good as removed."""
        with self._alone(name):
            known = read_stacks(self._project)
            if not (stack := next((each for each in known if each.name == name), None)):
                self._report(f"There is no environment {name}.")
                return
            require_allowed("down", name, stack.state)
            if borrowers := borrowers_of(self._project, name, known):
                raise WorldstackError(f"Environment {name} is pinned by {borrowers}. Remove those pins first.")
            self._remove(stack, timeout, reason or f"removed by {checkout.who(self._project)}")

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

    def _find(self, name: str) -> StackSummary | None:
        with suppress(engine.NoStackError):
            return self._read(name)
        return None

    def _read(self, name: str) -> StackSummary:
        with self._workdir(name, None) as scratch:
            return read_stack(scratch, name, missing=f"There is no environment {name}.")

    def _counting(self) -> AbstractContextManager[None]:
        return mutex(self._cluster, dns_label(f"worldstack-{self._project.name}"))

    def _admit(self, name: str) -> None:
        """Make its stack. To other jobs, counting and making are one."""
        with self._workdir(name, None) as scratch, pulumi_errors(), self._counting():
            workspace = engine.workspace(scratch, read_yaml(scratch.stack_file(name)).get("secretsprovider"))
            existing = [each.name for each in workspace.list_stacks() if self._is_environment(each.name)]
            if len(existing) >= self._policy.cap:
                raise WorldstackError(
                    f"Tier {self._tier_name} allows {self._policy.cap} environments, and has {', '.join(existing)}. "
                    "Remove one with `worldstack env down`, or raise environments.cap."
                )
            workspace.create_stack(name)

    def _own_host(self) -> str | None:
        """A laptop's tier has one host, which its standing stack has taken. Names under localhost need no DNS."""
        host = self._tier.routing and (self._tier.routing.host or "localhost")
        return f"{{stack}}.{host}" if host and "{stack}" not in host else None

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

        ours = [each for each in known if not each.latest or each.latest.context == self._tier.context]
        return [each.name for each in ours if self._is_environment(each.name) and has_expired(each)]

    def _reap(self, name: str, timeout: float) -> Reaped:
        try:
            with self._alone(name):
                known = read_stacks(self._project)  # Those before it may have taken minutes.
                if name not in self._expired(known) or borrowers_of(self._project, name, known):
                    return Reaped(name, "changed meanwhile")
                self._remove(next(each for each in known if each.name == name), timeout, "expired")
        except WorldstackError as error:
            return Reaped(name, str(error), has_failed=True)
        return Reaped(name, "removed")

    def _deploy(self, name: str, config: Mapping[str, Any]) -> dict[str, str]:
        has_gaps = stacks.mend_claims(self._project.with_config(name, config := present(**config)), name)
        with self._workdir(name, config) as scratch:
            return stacks.deploy(engine.open_stack(scratch, name), Run(self._report), refresh=has_gaps)

    def _remove(self, stack: StackSummary, timeout: float, reason: str) -> None:
        with self._workdir(stack.name, None) as scratch:
            stacks.destroy(scratch, stack.name, self._report, timeout=timeout)
            if not stack.latest:  # It may have been given its Secrets, and no more.
                owner = owner_of(self._project.name, stack.name)
                for each in self._cluster.find("v1", "Namespace", None, f"{OWNER_LABEL}={owner}"):
                    remove_namespace(self._cluster, each["metadata"]["name"], owner, timeout)
            with self._counting():
                note_retirement(self._project, stack.name, stack.latest, reason)
            with pulumi_errors():
                engine.workspace(scratch).remove_stack(stack.name)


def _is_alike(one: Record, other: Record) -> bool:
    return (one.world, one.images, one.state) == (other.world, other.images, other.state)
