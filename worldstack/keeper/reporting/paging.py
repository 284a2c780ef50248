"""Telling people: in the pod's log, and through the tier's webhook."""

import json
import sys
from collections.abc import Mapping, Sequence

_PAGED_TROUBLES = 20


def say(message: str) -> None:
    print(f"worldstack: {message}", file=sys.stderr, flush=True)


def fail_with(variables: Mapping[str, str], troubles: Sequence[str]) -> None:
    """If there are any, call the webhook and fail the job."""
    if not troubles:
        return
    url = variables.get("WORLDSTACK_WEBHOOK", "").strip()
    if url:
        _call_webhook(url, _page(variables, troubles))
    sys.exit("\n".join(troubles))


def _page(variables: Mapping[str, str], troubles: Sequence[str]) -> str:
    game = f"{variables['CARDINAL_ORG']}_{variables['CARDINAL_PROJECT']}"
    lines = [f"Worlds of {game} in {variables.get('POD_NAMESPACE')} need attention:", *troubles[:_PAGED_TROUBLES]]
    if len(troubles) > _PAGED_TROUBLES:
        lines.append(f"and {len(troubles) - _PAGED_TROUBLES} more")
    return "\n".join(lines)


def _call_webhook(url: str, text: str) -> None:
    from urllib.request import Request, urlopen  # Only here, to save the sidecar's memory.

    body = json.dumps({"text": text}).encode()
    try:
        urlopen(Request(url, body, {"Content-Type": "application/json"}), timeout=20).close()
    except Exception as error:  # noqa: BLE001 Whatever it says may quote the URL, which is a secret.
        say(f"the webhook failed: {type(error).__name__} {getattr(error, 'code', '')}")
