"""Asking a registry for an image, and pushing one, by the OCI API and with Docker's credentials."""

import gzip
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from docker_image.reference import Reference
from oras.container import Container
from oras.provider import Registry
from requests import RequestException, Response, Session

from worldstack.automation.images.archive import PackedImage
from worldstack.errors import WorldstackError

_OCI = "application/vnd.oci.image"
_MANIFEST_TYPES = (
    f"{_OCI}.index.v1+json",
    f"{_OCI}.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


class _Repository:
    def __init__(self, image: str) -> None:
        named = Reference.parse_normalized_named(image)
        self._image = image
        self._session = Session()
        self._login, _, path = named["name"].partition("/")
        self._host = "registry-1.docker.io" if self._login == "docker.io" else self._login
        # Docker too speaks plain HTTP to these.
        self._is_local = bool(re.fullmatch(r"(localhost|127\.0\.0\.1)(:\d+)?", self._host))
        self.url = f"{'http' if self._is_local else 'https'}://{self._host}/v2/{path}/"
        self.version = named["digest"] or named["tag"] or "latest"

    def ask(self, method: str, url: str, headers: dict[str, str] | None = None, **more: Any) -> Response:
        """A 404 is an answer to HEAD. Any other refusal must not pass for "no such image"."""
        options = {"url": urljoin(self.url, url), "timeout": (10, 300 if more else 30), **more}
        try:
            reply = self._session.request(method, headers=headers, **options)
            if reply.status_code == 401:
                reply = self._session.request(method, headers=self._logged_in(reply, dict(headers or {})), **options)
        except RequestException as error:
            raise WorldstackError(f"Cannot reach {self._host} for {self._image}: {error}") from None
        if not reply.ok and (method, reply.status_code) != ("HEAD", 404):
            said = " ".join(re.findall(r'"message": *"([^"]*)"', reply.text))
            advice = f"If it needs a login, run `docker login {self._login}`."
            raise WorldstackError(
                f"{self._host} answered {reply.status_code} for {self._image}. {advice} {said}".strip()
            )
        return reply

    def upload(self, content: bytes, kind: str) -> dict[str, Any]:
        """Upload a blob unless the registry has it already. Returns its descriptor."""
        digest = _digest(content)
        if not self.ask("HEAD", f"blobs/{digest}").ok:
            place = self.ask("POST", "blobs/uploads/").headers["Location"]
            headers = {"Content-Type": "application/octet-stream"}
            self.ask("PUT", place, headers, params={"digest": digest}, data=content)
        return {"mediaType": f"{_OCI}.{kind}", "digest": digest, "size": len(content)}

    def _logged_in(self, refusal: Response, headers: dict[str, str]) -> dict[str, str]:
        """Some registries, ECR among them, take the login itself. Others exchange it for a token.

        Not by oras's own requests, which meet a refusal with minutes of retries.
        """
        is_basic = refusal.headers.get("Www-Authenticate", "").lower().startswith("basic")
        registry = Registry(insecure=self._is_local, auth_backend="basic" if is_basic else "token")
        config = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
        container = Container("any")
        container.registry = "https://index.docker.io/v1/" if self._login == "docker.io" else self._login
        try:
            registry.auth.load_configs(container, [str(path) for path in config.glob("config.json")] or None)
        except (ValueError, AttributeError, TypeError):
            raise WorldstackError(f"{config / 'config.json'}: is not JSON as `docker login` writes it.") from None
        try:
            return dict(registry.auth.authenticate_request(refusal, headers)[0])
        except AttributeError:  # This is how oras says that it has no login.
            return headers


def look_up(image: str) -> str | None:
    """The image as `repository@sha256:...`, or None if the registry says that it has no such image."""
    repository = _Repository(image)
    reply = repository.ask("HEAD", f"manifests/{repository.version}", {"Accept": ", ".join(_MANIFEST_TYPES)})
    if not reply.ok:
        return None
    if "Docker-Content-Digest" not in reply.headers:
        raise WorldstackError(f"The registry gives no digest for {image}.")
    return with_digest(image, reply.headers["Docker-Content-Digest"])


def by_digest(image: str) -> str | None:
    return image if "@" in image else look_up(image)


def has_registry(image: str) -> bool:
    """Images that are only loaded into a cluster have a host that ends in .local."""
    return not image.partition("/")[0].endswith(".local")


def with_digest(image: str, digest: str) -> str:
    repository = re.sub(r"(:[^:/@]+)?(@.*)?$", "", image, count=1)
    return f"{repository}@{digest}"


def push(name: str, image: PackedImage, *, may_replace: bool) -> str:
    """Returns the image by its digest, which depends on its content alone."""
    repository = _Repository(name)
    layer = gzip.compress(image.layer, compresslevel=6, mtime=0)
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_OCI}.manifest.v1+json",
        "config": repository.upload(image.config, "config.v1+json"),
        "layers": [repository.upload(layer, "layer.v1.tar+gzip")],
    }
    text = json.dumps(manifest).encode()
    pushed = with_digest(name, _digest(text))
    there = look_up(name)
    if there == pushed:  # A registry with immutable tags would refuse even the same image again.
        return pushed
    if there and not may_replace:
        raise WorldstackError(f"{name} exists, with other code. Give a new tag with --tag.")
    repository.ask("PUT", f"manifests/{repository.version}", {"Content-Type": f"{_OCI}.manifest.v1+json"}, data=text)
    if look_up(name) != pushed:
        raise WorldstackError(f"The registry does not have {name} as it was pushed. Is another job pushing that tag?")
    return pushed


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
