"""AWS's credentials and its Signature Version 4. boto3 is far too large to ship."""

import hashlib
import hmac
import json
import re
import time
from collections.abc import Mapping
from configparser import ConfigParser
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit
from urllib.request import Request, urlopen

from worldstack.keeper.store.base import StoreError, tls_context

RENEW_AFTER = 300
"""Seconds. Temporary credentials are handed out with at least three times that left."""


class Credentials(NamedTuple):
    key: str
    secret: str
    token: str = ""


def find_credentials(variables: Mapping[str, str], region: str) -> Credentials:
    """In the order of the engine's SDK: keys, a web identity, a file of keys, and then EKS's Pod Identity."""
    if key := variables.get("AWS_ACCESS_KEY_ID"):
        return Credentials(key, variables.get("AWS_SECRET_ACCESS_KEY", ""), variables.get("AWS_SESSION_TOKEN", ""))
    names = ("AccessKeyId", "SecretAccessKey", "SessionToken")
    if path := variables.get("AWS_WEB_IDENTITY_TOKEN_FILE"):
        endpoint = variables.get("AWS_ENDPOINT_URL_STS") or variables.get("AWS_ENDPOINT_URL")
        form = {
            "Action": "AssumeRoleWithWebIdentity",
            "Version": "2011-06-15",
            "RoleArn": variables.get("AWS_ROLE_ARN", ""),
            "RoleSessionName": variables.get("AWS_ROLE_SESSION_NAME", "worldstack-keeper"),
            "WebIdentityToken": Path(path).read_text().strip(),
        }
        reply = _fetch(
            Request(endpoint or f"https://sts.{region}.{domain(region)}", urlencode(form).encode()), variables
        )
        return Credentials(*("".join(xml_values(reply, name)) for name in names))
    if path := variables.get("AWS_SHARED_CREDENTIALS_FILE"):
        (profiles := ConfigParser(interpolation=None)).read(path)
        profile, keys = variables.get("AWS_PROFILE", "default"), ("access_key_id", "secret_access_key", "session_token")
        return Credentials(*(profiles.get(profile, f"aws_{name}", fallback="") for name in keys))
    if url := variables.get("AWS_CONTAINER_CREDENTIALS_FULL_URI"):
        token = Path(variables["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]).read_text().strip()
        found = json.loads(_fetch(Request(url, headers={"Authorization": token}), variables))
        return Credentials(found["AccessKeyId"], found["SecretAccessKey"], found["Token"])
    raise StoreError(
        "there are no credentials for S3. Give the shards AWS_ACCESS_KEY_ID and its secret, or a web identity"
    )


def signed(
    method: str, url: str, headers: Mapping[str, str], credentials: Credentials, region: str, now: float
) -> dict[str, str]:
    """The headers with a signature for S3. They must include x-amz-content-sha256, and the URL must be encoded."""
    parts, stamp = urlsplit(url), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    added = {"host": parts.netloc, "x-amz-date": stamp, "x-amz-security-token": credentials.token}
    covered = dict(sorted((name.lower(), value) for name, value in {**headers, **added}.items() if value))
    names, scope = ";".join(covered), [stamp[:8], region, "s3", "aws4_request"]
    query = "&".join(sorted(parts.query.split("&")))
    lines = [method, parts.path, query, *(f"{name}:{value}" for name, value in covered.items()), "", names]
    request = hashlib.sha256("\n".join([*lines, covered["x-amz-content-sha256"]]).encode()).hexdigest()
    key = f"AWS4{credentials.secret}".encode()
    for step in [*scope, "\n".join(["AWS4-HMAC-SHA256", stamp, "/".join(scope), request])]:
        key = hmac.digest(key, step.encode(), "sha256")
    login = f"Credential={credentials.key}/{'/'.join(scope)}, SignedHeaders={names}, Signature={key.hex()}"
    return covered | {"authorization": f"AWS4-HMAC-SHA256 {login}"}


def domain(region: str) -> str:
    return "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"


def xml_values(document: str, tag: str) -> list[str]:
    """For the tags that we read, whose text has nothing to escape."""
    return re.findall(f"<{tag}>([^<]*)</{tag}>", document)


def _fetch(request: Request, variables: Mapping[str, str]) -> str:
    try:
        with urlopen(request, timeout=10, context=tls_context(variables)) as reply:
            return str(reply.read().decode())
    except OSError as error:
        raise StoreError(f"cannot get credentials for S3 from {request.host}: {error}") from None
