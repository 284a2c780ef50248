"""When an environment expires."""

from datetime import UTC, datetime, timedelta

from worldstack.automation.estate import KnownStack


def next_expiry(ttl: timedelta, current: datetime | None = None) -> datetime:
    """`ttl` from now. An expiry never moves closer."""
    wanted = datetime.now(UTC).replace(microsecond=0) + ttl
    return max(wanted, current or wanted)


def has_expired(stack: KnownStack, ttl: timedelta) -> bool:
    now = datetime.now(UTC)
    if not stack.history.latest:  # It was refused or killed before it deployed anything.
        return bool(stack.last_update and stack.last_update.replace(tzinfo=UTC) + ttl < now)
    # Both must have expired, since a push extends the expiry even when its deploy fails.
    records = [each for each in (stack.history.record, stack.history.attempt) if each]
    return all(each.state == "ephemeral" and each.expires and each.expires < now for each in records)
