"""Asking a registry for an image, by the OCI API and with Docker's credentials."""

import os
import re
from contextlib import suppress
from pathlib import Path

from oras.container import Container
from oras.provider import Registry
from requests import RequestException

from worldstack.errors import WorldstackError

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


def by_digest(image: str) -> str | None:
    """The image as `repository@sha256:...`, or None if the registry says that it has no such image."""
    if "@" in image:
        return image
    container = Container(image)
    host = login = container.registry
    if host == "docker.io":
        host = "registry-1.docker.io"
        container.registry = "https://index.docker.io/v1/"  # The key under which Docker keeps this login.
    is_local = bool(re.fullmatch(r"(localhost|127\.0\.0\.1)(:\d+)?", host))  # Docker too speaks plain HTTP to these.
    url = f"{'http' if is_local else 'https'}://{host}/v2/{container.api_prefix}/manifests/{container.tag}"
    config = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"
    try:
        # Some registries, ECR among them, take the login itself. Others exchange it for a token.
        challenge = Registry().session.head(url, timeout=30).headers.get("Www-Authenticate", "")
        registry = Registry(
            insecure=is_local, auth_backend="basic" if challenge.lower().startswith("basic") else "token"
        )
        registry.auth.load_configs(container, [str(config)] if config.is_file() else None)
        # Not do_request, which meets a refusal with minutes of retries.
        headers = {"Accept": ", ".join(_MANIFEST_TYPES)}
        reply = registry.session.head(url, headers=headers, timeout=30)
        if reply.status_code == 401:
            with suppress(AttributeError):  # How oras says that it has no login.
                headers = registry.auth.authenticate_request(reply, headers)[0]
            reply = registry.session.head(url, headers=headers, timeout=30)
    except RequestException as error:
        raise WorldstackError(f"Cannot ask {host} for {image}: {error}") from None
    if reply.status_code == 404:
        return None
    # Any other refusal must not pass for "no such image", or the old one would be deployed without a word.
    if not reply.ok or not (digest := reply.headers.get("Docker-Content-Digest")):
        raise WorldstackError(
            f"{host} answered {reply.status_code} for {image}. If it needs a login, run `docker login {login}`."
        )
    return f"{image.removesuffix(f':{container.tag}')}@{digest}"
