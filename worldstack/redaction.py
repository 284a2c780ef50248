"""Hiding secrets in what is shown, and nothing else."""

import json
import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

HIDDEN = "***"
_SHORT = 12
"""A shorter secret is hidden only as a whole word, or `app` would be taken out of `apply`."""
_CREDENTIALS = (
    # A URL's password, which is not its port, and ends with the URL or with the JSON string around it.
    re.compile(r"""(://[^\s:/"\[]*:)(?!\d{1,5}[/?,])((?:(?!://|\\?"[,:}\]])\S)+)(?=@(?!sha256:))"""),
    re.compile(r"""(\b(?:nats|tls|wss?|https?)://)([^\s:/@"]+)(?=@[^\s:/@"]*(?!\S*\*\*\*@))"""),  # A token as its user.
    re.compile(r"""([?&]\w*password=)([^\s&"]+)""", re.IGNORECASE),
    re.compile(
        r"""(password[ \t]*=[ \t]*)(?!\*\*\*)('(?:\\.|[^'\\])*'|"(?![,}\]])[^"]*"|(?:\\.|(?!"[,}\]]|"$)\S)+)""",
        re.IGNORECASE,
    ),
)
_SECRET_NAME = re.compile(r"(?i)(passw(or)?d|secret|token|webhook(_url)?|credentials|(^|[_-])key|^header_\d+)$")
_PUBLIC_NAME = re.compile(
    r"(?i)(.*[_-])?(user(name)?|(db_?)?name|database|db|host(name)?|port|region|bucket|sslmode)|(ca|tls)\.crt"
)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Hide the given values, and any password or token written into an address."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = re.sub(
            re.escape(secret) if len(secret) >= _SHORT else rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", HIDDEN, text
        )
    for pattern in _CREDENTIALS:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return text


def is_secret_name(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable))


def secrets_in(data: Mapping[str, str]) -> set[str]:
    """What a Kubernetes Secret holds that is secret, in each form that a log may have it.

    Operators also keep a database's name, user and port there.
    """
    found = set()
    for key, value in data.items():
        is_plain = len(value) < 4 or value.lower() in ("true", "false")
        if is_secret_name(key) or not (is_plain or _PUBLIC_NAME.fullmatch(key)):
            logins = [match[2] for pattern in _CREDENTIALS for match in pattern.finditer(value)]
            lines = [
                line.strip() for line in value.splitlines() if len(line) > 2 * _SHORT and not line.startswith("---")
            ]
            found |= {value, json.dumps(value)[1:-1], *logins, *map(unquote, logins), *lines}
    return found
