"""From a stack's settings for backups to the game's options."""

from worldstack.errors import warn
from worldstack.inputs.backups import KEY_VARIABLE
from worldstack.inputs.sources import Sources, is_standing
from worldstack.names import dns_label
from worldstack.options.backups import Backups
from worldstack.options.values import SecretRef
from worldstack.validation import given
from worldstack.world import World


def backup_secret_name(world: World) -> str:
    """The Secret that holds those of restic's variables which are Pulumi secrets."""
    return dns_label(f"{world.project}-backups")


def backup_options(sources: Sources, database_image: str | None, problems: list[str]) -> Backups | None:
    """An environment has none, or the next one of its name would start from its worlds."""
    settings, tier, snapshots = sources.settings.backups, sources.tier, sources.tier.snapshots
    if settings.is_on and not (snapshots.guard and snapshots.storage != "none"):
        warn(f"backups: none are taken, as tier {sources.config.tier} saves no world, or has no guard.")
        return None
    if settings.is_on and not is_standing(sources.project, sources.name, sources.config):
        if tier.protected:
            warn(
                f"tier {sources.config.tier} is protected, and this stack has no backups, "
                f"as its state is {sources.config.state}. Only a standing stack has them."
            )
        return None
    if not settings.is_on:
        if tier.protected:
            warn(f"tier {sources.config.tier} is protected, and has no backups. Set backups.store and backups.key.")
        elif settings.enabled and not settings.store and given(settings).keys() - {"enabled"}:
            warn("backups: none are taken without a store.")
        elif not settings.enabled and sources.config.backups.is_on:
            warn(f"backups: none are taken, as tier {sources.config.tier} turns them off. Add `enabled: true`.")
        return None
    if not settings.key or (isinstance(settings.key, str) and (tier.protected or not settings.key.strip())):
        fault = "is plain text, on a protected tier" if tier.protected and settings.key else "is missing"
        problems.append(f'backups.key: {fault}. Give it as {{pulumi_secret = "backup_key"}}, or in a Secret.')
        return None
    if settings.history or settings.before:
        warn("backups: remove history and before once the stack is back, or the next loss will go back as far.")
    held = {name: SecretRef(name=backup_secret_name(sources.world), key=name) for name in settings.pulumi_secrets}
    key, stack = held.pop(KEY_VARIABLE, settings.key), sources.name
    values = {"key": key, "env": settings.env | held, "stack": stack, "database_image": database_image}
    return Backups.model_validate(given(settings) | values)
