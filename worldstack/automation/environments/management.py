"""Short-lived environments: a stack for a branch or a pull request."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self

from worldstack.automation import checkout
from worldstack.automation.environments import images, own_settings
from worldstack.automation.environments.expiry import has_expired, next_expiry
from worldstack.automation.environments.secrets import copy_secrets, secrets_to_copy
from worldstack.automation.environments.stacks import EnvironmentStacks
from worldstack.automation.estate import KnownStack, borrowers_of, read_stacks
from worldstack.automation.releases.edits import Edit
from worldstack.errors import WorldstackError
from worldstack.field_paths import with_value
from worldstack.history.record import Record
from worldstack.history.stored import History
from worldstack.inputs.lifecycle import Move, require_allowed
from worldstack.inputs.project import Project
from worldstack.inputs.request import Environment, Request, request_for_tag, split_environment
from worldstack.inputs.sources import Sources, load_sources
from worldstack.inputs.tiers import Tier, read_tiers
from worldstack.k8s.objects.common import present
from worldstack.merging import merge
from worldstack.planning.images import to_build
from worldstack.planning.plan import plan
from worldstack.planning.target import Target
from worldstack.progress import Report


@dataclass(frozen=True)
class Reaped:
    stack: str
    outcome: str
    has_failed: bool = False


class Environments:
    """The environments of a project. Only `up` needs a checkout of the environment's own branch."""

    def __init__(self, project: Project, tier: str | None = None, report: Report = print) -> None:
        tiers = read_tiers(project)
        self._project = project
        self._report = report
        self._tier_name = _choose_tier(project, tiers, tier)
        self._tier = tiers[self._tier_name]
        assert self._tier.environments
        self._policy = self._tier.environments
        self._stacks = EnvironmentStacks(project, self._tier_name, self._tier.context, self._policy, report)

    @classmethod
    def holding(cls, project: Project, name: str, report: Report = print) -> Self:
        """The environments of the tier that this environment is on."""
        hosts = _tiers_with_environments(project)
        if len(hosts) > 1:  # Any of them can read the record, which names the right one.
            history = cls(project, hosts[0], report)._stacks.find(name)
            if history and history.latest and history.latest.tier in hosts:
                return cls(project, history.latest.tier, report)
        return cls(project, None, report)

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
        self._stacks.require_environment(name)
        own_settings.as_config(settings or {})  # A mistake is told before any wait.
        project = self._project
        base = Target(project, self._policy.base).plan
        is_built_here = not tag and bool(self._tier.load and to_build(base.sources))

        with self._stacks.locked(name):
            history = self._stacks.find(name)
            last_config, last = self._last_deploy(name, history)
            environment = Environment(
                state="ephemeral",
                branch=branch or last.branch,
                repository=checkout.repository(project),
                commit=checkout.commit(project),
                own_settings=own_settings.updated(last.own_settings, settings or {}, unset),
            )
            config = present(
                tier=self._tier_name,
                world=base.sources.config.world,
                owner=owner or last_config.get("owner") or checkout.who(project),
                pins=dict(pins or last_config.get("pins", {})),
                host=self._own_host() if is_built_here else None,
                migrations=None if self._tier.migrations else base.sources.document.get("migrations"),
            )
            config = merge(config, own_settings.as_config(environment.own_settings))

            request = request_for_tag(None if is_built_here else tag or checkout.commit_as_tag(project))
            request = request.model_copy(update={"environment": environment})
            sources = load_sources(project.with_config(name, config), name, request)
            planned = plan(sources)
            copies = secrets_to_copy(planned, base)
            if is_built_here:
                chosen = images.built_here(sources, self._report)
            else:
                chosen = images.from_registry(sources, history.record if history else None, self._report)

            if not history:
                self._stacks.create(name)
            copy_secrets(self._stacks.cluster, planned, copies)
            # With its images and its world in the record, later moves need no checkout of the branch.
            config = merge(config, chosen.pins)
            config["world"] = sources.world.model_dump(mode="json", exclude_defaults=True)
            changes = {"inherited": chosen.inherited, "expires": next_expiry(self._policy.ttl)}
            return self._stacks.deploy(name, config, environment.model_copy(update=changes))

    def extend(self, name: str, by: timedelta | None = None) -> datetime:
        """Move the expiry to `by` from now, or to the tier's ttl from now. It never moves closer."""
        with self._moving(name, "extend") as record:
            expires = next_expiry(by or self._policy.ttl, record.expires)
            self._redeploy(name, record, expires=expires)
        return expires

    def sleep(self, name: str) -> None:
        """Stop every pod, and keep the data and the state, until `wake` or the next `up`."""
        with self._moving(name, "sleep") as record:
            self._redeploy(name, record, asleep=True)

    def wake(self, name: str) -> dict[str, str]:
        """Start it with the images that it had, and with at least the tier's ttl to live."""
        with self._moving(name, "wake") as record:
            expires = next_expiry(self._policy.ttl, record.expires) if record.state == "ephemeral" else record.expires
            return self._redeploy(name, record, asleep=False, expires=expires)

    def freeze(self, name: str) -> None:
        """Stop every pod. Until `thaw`, it takes no deploy and does not expire."""
        with self._moving(name, "freeze") as record:
            self._redeploy(name, record, state="frozen", expires=None)

    def thaw(self, name: str) -> dict[str, str]:
        with self._moving(name, "thaw") as record:
            return self._redeploy(name, record, state="ephemeral", asleep=False, expires=next_expiry(self._policy.ttl))

    def promote(self, name: str, to: str | None = None) -> str:
        """Write the branch's own digests into a standing stack's config, for review, and return that file's name."""
        standing = load_sources(self._project, to or self._policy.base)
        with self._moving(name, "promote") as record:
            pins = images.own_images(record, standing)
            if not pins:
                raise WorldstackError(
                    f"Environment {name} runs no image of its own that stack {standing.name} could use."
                )
            config = dict(standing.document)
            for path, image in pins.items():
                config = with_value(config, path, image)
            edit = Edit(self._project, standing.name, config)
            for line in edit.describe():
                self._report(line)
            edit.write()
            self._redeploy(name, record, state="promotion-pending", expires=None)
        return standing.config_file

    def down(self, name: str, timeout: float = 300, reason: str | None = None) -> None:
        """Remove the environment's namespace and its stack. It is no error if it does not exist."""
        with self._stacks.locked(name):
            known = read_stacks(self._project)
            stack = next((each for each in known if each.name == name), None)
            if not stack:
                self._report(f"There is no environment {name}.")
                return
            require_allowed("down", name, stack.history.state)
            if borrowers := borrowers_of(self._project, name, known):
                raise WorldstackError(
                    f"Environment {name} is pinned by {', '.join(borrowers)}. Remove those pins first."
                )
            self._stacks.remove(stack, timeout, reason or f"removed by {checkout.who(self._project)}")

    def reap(self, *, dry_run: bool = False, timeout: float = 300) -> Iterator[Reaped]:
        """Remove each expired environment. A failure is in the result, and does not stop the rest."""
        known = read_stacks(self._project)
        for name in self._expired(known):
            if borrowers := borrowers_of(self._project, name, known):
                yield Reaped(name, f"expired, but pinned by {', '.join(borrowers)}")
            elif dry_run:
                yield Reaped(name, "would be removed")
            else:
                yield self._reap(name, timeout)

    def sources(self, name: str) -> Sources:
        """The environment as it was last deployed, for the commands that take a stack."""
        self._stacks.require_environment(name)
        record = self._stacks.read(name).latest
        if not record:
            raise WorldstackError(f"Environment {name} has never been deployed. Deploy it, or remove it.")
        config, environment = split_environment(record.config)
        return load_sources(self._project.with_config(name, config), name, Request(environment=environment))

    def _last_deploy(self, name: str, history: History | None) -> tuple[dict[str, Any], Environment]:
        """What `up` carries over. Refuses if the environment may not be deployed now."""
        if not history or not history.latest:
            return {}, Environment()
        if history.record:
            require_allowed("up", name, history.state)
        if history.latest.tier != self._tier_name:
            raise WorldstackError(
                f"Environment {name} is on tier {history.latest.tier}. Give that, or remove it first."
            )
        return split_environment(history.latest.config)

    def _own_host(self) -> str | None:
        """A laptop's tier has one host, which its standing stack has taken. Names under localhost need no DNS."""
        if not self._tier.routing:
            return None
        host = self._tier.routing.host or "localhost"
        return None if "{stack}" in host else f"{{stack}}.{host}"

    @contextmanager
    def _moving(self, name: str, move: Move) -> Iterator[Record]:
        """Gives the last attempt, since deploying an older success would remove whatever that attempt has added."""
        with self._stacks.locked(name):
            history = self._stacks.read(name)
            success, attempt = history.record, history.attempt
            require_allowed(move, name, success.state if success and move == "thaw" else history.state)
            needs_success = move in ("extend", "promote")
            if not attempt or (needs_success and not _is_alike(success, attempt)):
                raise WorldstackError(f"The last deploy of environment {name} failed. Deploy it again, or remove it.")
            yield attempt

    def _redeploy(self, name: str, record: Record, **changes: Any) -> dict[str, str]:
        """Deploy the same config again, with these changes to the `Environment`."""
        config, environment = split_environment(record.config)
        return self._stacks.deploy(name, config, environment.model_copy(update=changes))

    def _expired(self, known: list[KnownStack]) -> dict[str, KnownStack]:
        expired = {}
        for stack in known:
            last = stack.history.latest
            is_in_our_cluster = not last or last.context == self._tier.context
            if is_in_our_cluster and self._stacks.is_environment(stack.name) and has_expired(stack, self._policy.ttl):
                expired[stack.name] = stack
        return expired

    def _reap(self, name: str, timeout: float) -> Reaped:
        try:
            with self._stacks.locked(name):
                known = read_stacks(self._project)  # Removing those before it may have taken minutes.
                stack = self._expired(known).get(name)
                if not stack or borrowers_of(self._project, name, known):
                    return Reaped(name, "changed meanwhile")
                self._stacks.remove(stack, timeout, "expired")
        except WorldstackError as error:
            return Reaped(name, str(error), has_failed=True)
        return Reaped(name, "removed")


def environment_sources(project: Project, name: str) -> Sources:
    """For a caller that does not know the tier. Any tier with environments can read the record, which names its own."""
    hosts = _tiers_with_environments(project)
    return Environments(project, hosts[0] if hosts else None).sources(name)


def _tiers_with_environments(project: Project) -> list[str]:
    return [name for name, tier in read_tiers(project).items() if tier.environments]


def _choose_tier(project: Project, tiers: Mapping[str, Tier], wanted: str | None) -> str:
    """A laptop's tier is chosen only if it is named, or if it is the only one with environments."""
    hosts = [name for name, tier in tiers.items() if tier.environments and wanted in (None, name)]
    hosts = [name for name in hosts if not tiers[name].load] or hosts
    if len(hosts) == 1:
        return hosts[0]
    advice = f"{', '.join(hosts)} have one; choose with --tier" if hosts else "add one to the tier for them"
    source = project.shown(project.tiers_file)
    raise WorldstackError(f"{source}: environments need a tier with an `environments` table: {advice}.")


def _is_alike(success: Record | None, attempt: Record) -> bool:
    if not success:
        return False
    return (success.world, success.images, success.state) == (attempt.world, attempt.images, attempt.state)
