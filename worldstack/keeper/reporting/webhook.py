"""Posting a page to a webhook, in the form that its service takes."""

import base64
import json
import re
import ssl
import time
from urllib.error import HTTPError
from urllib.parse import SplitResult, unquote, urljoin, urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, Request, build_opener

_TRIES = 4
_LONGEST_PAUSE = 20
_LONGEST_TEXT = 4000
"""Google Chat refuses a longer message, and Slack splits one."""
_LONGEST_DISCORD_TEXT = 2000
_DISCORD_PATH = re.compile(r"/api(/v\d+)?/webhooks/\d+/[\w-]+/?")


class _NoRedirects(HTTPRedirectHandler):
    """urllib would follow one with a GET and no body, and report success."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def post(url: str, text: str, tls: ssl.SSLContext) -> str:
    """Returns why it failed, or nothing. That never quotes the URL, which is a secret."""
    opener = build_opener(_NoRedirects, HTTPSHandler(context=tls))
    pause = 0.0
    for number in range(_TRIES):
        time.sleep(pause)
        pause = 2.0**number
        try:
            opener.open(_request(urlsplit(url), text), timeout=20).close()
            return ""
        except HTTPError as error:
            failure = f"it answered {error.code}"
            asked_pause = error.headers.get("Retry-After", "")
            if error.code < 400 and "Location" in error.headers:
                url = urljoin(url, error.headers["Location"])
                pause = 0
            elif error.code != 429 and error.code < 500:
                break
            elif asked_pause.isdecimal():
                pause = min(int(asked_pause), _LONGEST_PAUSE)
        except OSError as error:
            failure = type(getattr(error, "reason", error)).__name__
        except Exception as error:  # noqa: BLE001 Its traceback could quote the URL.
            return type(error).__name__
    return failure


def _request(url: SplitResult, text: str) -> Request:
    # Discord and other sites behind Cloudflare block Python's own User-Agent.
    headers = {"Content-Type": "application/json", "User-Agent": "worldstack"}
    login, _, host = url.netloc.rpartition("@")
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
    text = text.replace("<", "< ")  # A panic may quote a player, and `<!channel>` would call everyone.
    body: dict[str, object]
    if _DISCORD_PATH.fullmatch(url.path):
        body = {"content": text[:_LONGEST_DISCORD_TEXT], "allowed_mentions": {"parse": []}}
    elif url.path.endswith("/slack"):  # Discord's URL for messages in Slack's form.
        body = {"text": text[:_LONGEST_DISCORD_TEXT]}
    else:
        body = {"text": text[:_LONGEST_TEXT]}
    return Request(url._replace(netloc=host).geturl(), json.dumps(body).encode(), headers)
