"""What a run would lose, judged from the stack's last record and its next."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from worldstack.errors import listed
from worldstack.history.locations import DataLocation
from worldstack.history.record import NO_SUCH_REFERENCE, Record
from worldstack.options.values import parse_quantity


@dataclass(frozen=True)
class Loss:
    what: str
    consent: list[str]
    """The names that `retire` must hold for the run to go ahead. Empty if no consent can make it work."""
    was_protected: bool = False
    """Whether the data was last deployed on a protected tier, whatever the tier is now."""


def losses(before: Record, after: Record) -> list[Loss]:
    if before.namespace != after.namespace:
        # The new pods would also start before the old ones stop.
        return [
            Loss(
                f'namespace: moving from "{before.namespace}" to "{after.namespace}" would replace every volume. '
                f"Keep it with `namespace: {before.namespace}`, or back the stack up, destroy it, and restore.",
                [],
            )
        ]
    if before.home.owns_namespace and not after.home.owns_namespace:
        return [
            Loss(
                f'create_namespace: this stack made "{before.namespace}", and false would delete it. Keep it true.', []
            )
        ]
    found = [*_lost_worlds(before, after), *_emptied_worlds(before, after), *_lost_volumes(before, after)]
    found += _impossible_handovers(before, after)
    return [replace(loss, was_protected=before.protected) for loss in found]


def consent(found: Iterable[Loss], after: Record, retire: list[str], problems: list[str]) -> tuple[Record, list[str]]:
    """The next record, with the consents that it uses marked as spent, and the losses that go ahead.

    Each loss without consent is a problem.
    """
    distinct, accepted = {loss.what: loss for loss in found}.values(), []
    for loss in distinct:
        if not loss.consent:
            problems.append(loss.what)
        elif after.state == "ephemeral" and not (after.protected or loss.was_protected):
            accepted.append(loss.what)
        elif not set(loss.consent) <= set(retire):
            problems.append(f"{loss.what} To consent, add to the stack config: retire: [{', '.join(loss.consent)}]")
        elif spent := [name for name in loss.consent if name in after.spent]:
            problems.append(
                f"{loss.what} `retire` names {', '.join(spent)} for an earlier change. Deploy once without that."
            )
        else:
            accepted.append(loss.what)
    used = {name for loss in distinct for name in loss.consent}
    return after.model_copy(update={"spent": sorted({*after.spent, *used})}), accepted


def _lost_worlds(before: Record, after: Record) -> Iterator[Loss]:
    old, new = before.deployed_world, after.deployed_world
    remaining = {instance.id for instance in new.instances}
    gone = [instance for instance in old.instances if instance.id not in remaining]
    old_shards, new_shards = ({shard.id for shard in world.shards} for world in (old, new))
    if gone and (before.protected or after.protected):
        names = [instance.id for instance in gone]
        yield Loss(f"This would stop {_worlds(names)} for good, and the tier is protected.", names)
        return
    added, names = new_shards - old_shards, [instance.id for instance in gone if instance.shard.id not in new_shards]
    if added and names and before.home.storage != "none":
        yield Loss(
            f"This would stop {_worlds(names)}, and {', '.join(sorted(added))} would start empty: "
            "a world does not follow a new ID.",
            names,
        )


def _emptied_worlds(before: Record, after: Record) -> Iterator[Loss]:
    old, new, was, now = before.deployed_world, after.deployed_world, before.home, after.home
    remaining = {instance.id for instance in new.instances}
    names = [instance.id for instance in old.instances if instance.id in remaining]
    if not names or was.storage == "none":
        return
    changes = {
        "organization": (old.organization, new.organization),
        "project": (old.project, new.project),
        "snapshots": (was.storage, now.storage),
    }
    if was.storage == "jetstream":
        changes |= _nats_change(was, now)
    if changed := [f'{name} from "{one}" to "{other}"' for name, (one, other) in changes.items() if one != other]:
        advice = "To carry them over, take a `worldstack snapshot backup` first and restore it after."
        yield Loss(f"Changing {' and '.join(changed)} would start {_worlds(names)} empty. {advice}", names)
    elif was.storage == "jetstream" and was.max_bytes != now.max_bytes:
        yield Loss(
            f"snapshots.max_bytes: {_worlds(names)} would panic at boot, since a bucket's cap can never change. "
            f"Set it back to {was.max_bytes or 'nothing'}, or move to another NATS by backup and restore.",
            [],
        )


def _impossible_handovers(before: Record, after: Record) -> Iterator[Loss]:
    """A world on S3 outlives its NATS, but its old pod, its new pod and the gates talk only through one."""
    was, now = before.home, after.home
    if not was.storage.startswith("s3") or was.storage != now.storage:
        return
    if was.nats_replicas and now.nats_replicas:  # The stack's own NATS keeps its address at any size.
        return
    running_after = after.running_instances
    names = [name for name in before.running_instances if name in running_after]
    for what, (one, other) in _nats_change(was, now).items():
        if names and one != other:
            yield Loss(
                f'Changing {what} from "{one}" to "{other}" would leave {_worlds(names)} with no handover, '
                "as the old pods and the new could not talk. "
                f"For the deploy that makes this change, add {', '.join(names)} to `stopped`. "
                "Then take them out, and deploy again.",
                [],
            )


def _nats_change(was: DataLocation, now: DataLocation) -> dict[str, tuple[str, str]]:
    if was.nats_replicas != now.nats_replicas:
        one, other = (
            f"provisioned, of size {home.nats_replicas}" if home.nats_replicas else "supplied" for home in (was, now)
        )
        return {"NATS": (one, other)}
    if was.nats and not set(was.nats) & set(now.nats):
        return {"NATS": (", ".join(was.nats), ", ".join(now.nats))}
    # Buckets belong to an account. Another user may be of the same one, but we cannot tell.
    return {"the NATS login": (was.nats_login, now.nats_login)} if was.nats_login and now.nats_login else {}


def _lost_volumes(before: Record, after: Record) -> Iterator[Loss]:
    was, now = before.home, after.home
    moving = "Take a `worldstack snapshot backup`, and restore it into a new stack."
    for name in sorted(was.volumes.keys() & now.volumes.keys()):
        old, new = was.volumes[name], now.volumes[name]
        if old.storage_class != new.storage_class:
            yield Loss(
                f'Volume {name} would be replaced by an empty one, as its class was "{old.storage_class}". {moving}', []
            )
        elif parse_quantity(new.size) < parse_quantity(old.size):
            yield Loss(f"Volume {name} cannot shrink from {old.size} to {new.size}. {moving}", [])
    for name, major in was.postgres.items():
        if major and (wanted := now.postgres.get(name, major)) != major:
            reason = f"Postgres {wanted} cannot open the data that {major} wrote in {name}. {moving}"
            yield Loss(
                reason if wanted else f"{name} holds data of Postgres {major}. Give an image whose tag says {major}.",
                [],
            )
    is_protected = before.protected or after.protected
    # Elsewhere a volume may go with its service, but a database that is swapped for another is easily overlooked.
    swapped = [f"data-{name}-0" for name in was.postgres] if after.loans["db"].refusal != NO_SUCH_REFERENCE else []
    if gone := [name for name in was.volumes if name not in now.volumes and (is_protected or name in swapped)]:
        yield Loss(f"This would delete the data in {', '.join(gone)}.", gone)


def _worlds(names: list[str]) -> str:
    return f"the world{'s' * (len(names) > 1)} of {listed(names)}"
