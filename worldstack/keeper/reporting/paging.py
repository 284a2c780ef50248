"""Telling people: in the pod's log, and through the tier's webhook."""

import json
import sys
from collections.abc import Mapping, Sequence

_PAGED_TROUBLES = 20


def say(message: str) -> None:
    print(f"worldstack: {message}", file=sys.stderr, flush=True)


def fail_with(variables: Mapping[str, str], troubles: Sequence[str]) -> None:
    """If there are any, call the webhook and fail the job."""
    from urllib.request import Request, urlopen  # Only here, to save the sidecar's memory.

    if not troubles:
        return
    game = f"{variables['CARDINAL_ORG']}_{variables['CARDINAL_PROJECT']}"
    lines = [f"Worlds of {game} in {variables.get('POD_NAMESPACE')} need attention:", *troubles[:_PAGED_TROUBLES]]
    lines += [f"and {more} more"] if (more := len(troubles[_PAGED_TROUBLES:])) else []
    if url := variables.get("WORLDSTACK_WEBHOOK", "").strip():
        try:
            body = json.dumps({"text": "\n".join(lines)}).encode()
            urlopen(Request(url, body, {"Content-Type": "application/json"}), timeout=20).close()
        except Exception as error:  # noqa: BLE001 Whatever it says may quote the URL, which is a secret.
            say(f"the webhook failed: {type(error).__name__} {getattr(error, 'code', '')}")
    sys.exit("\n".join(troubles))
