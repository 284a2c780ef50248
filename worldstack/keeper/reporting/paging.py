"""Telling people: in the pod's log, and through the tier's webhook."""

import sys
from collections.abc import Mapping, Sequence

from worldstack.keeper.store.base import tls_context

_PAGED_TROUBLES = 20


def say(message: str) -> None:
    print(f"worldstack: {message}", file=sys.stderr, flush=True)


def fail_with(variables: Mapping[str, str], troubles: Sequence[str]) -> None:
    """If there are any, call the webhook and fail the job."""
    if not troubles:
        return
    url = variables.get("WORLDSTACK_WEBHOOK", "").strip()
    if url:
        call_webhook(variables, url, page_of(variables, troubles))
    sys.exit("\n".join(troubles))


def call_webhook(variables: Mapping[str, str], url: str, text: str) -> bool:
    """Returns whether that went well."""
    from worldstack.keeper.reporting.webhook import post  # Only here, to save the sidecar's memory.

    failure = post(url, text, tls_context(variables))
    if failure:
        say(f"the webhook failed: {failure}")
    return not failure


def game_of(variables: Mapping[str, str]) -> str:
    return f"{variables['CARDINAL_ORG']}_{variables['CARDINAL_PROJECT']} in {variables.get('POD_NAMESPACE')}"


def page_of(variables: Mapping[str, str], troubles: Sequence[str]) -> str:
    lines = [f"Worlds of {game_of(variables)} need attention:", *troubles[:_PAGED_TROUBLES]]
    if len(troubles) > _PAGED_TROUBLES:
        lines.append(f"and {len(troubles) - _PAGED_TROUBLES} more")
    return "\n".join(lines)
