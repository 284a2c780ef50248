"""A game's shards, services and routes."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import pulumi

from worldstack.components.component import Component, Delivery
from worldstack.components.credentials import config_db_credentials, revision_of
from worldstack.components.inputs import is_pending
from worldstack.components.reporting import plain_errors
from worldstack.k8s.game.manifests import manifests, urls
from worldstack.k8s.game.services import config_db_secret_name
from worldstack.names import dns_label
from worldstack.options.game import ManifestOptions
from worldstack.options.values import SecretRef, clean_otlp_endpoint
from worldstack.redaction import redact
from worldstack.world import World, clean_auth_url

Address = pulumi.Input[str] | SecretRef


class Game(Component):
    """Delivers `manifests(world, ManifestOptions(...))`. Further keyword arguments are those of ManifestOptions.

    A NATS URL or DSN that is an Output, or has a password in it, reaches the pods through a Secret. A `config_db`
    service gets a generated password and becomes the database, unless `config_db_password` and `db_dsn` say otherwise.
    """

    urls: pulumi.Output[dict[str, str]]
    """Each instance's base URL, once it runs."""
    config_db_dsn: pulumi.Output[str] | None = None
    """The address of a `config_db` service whose password was generated."""

    def __init__(
        self,
        name: str,
        world: World,
        *,
        namespace: pulumi.Input[str],
        images: Mapping[str, pulumi.Input[str]],
        nats_url: Address,
        auth_mode: Literal["dev", "argus"],
        argus_auth_url: pulumi.Input[str] | None = None,
        db_dsn: Address | None = None,
        otel_endpoint: Address | None = None,
        delivery: Delivery | None = None,
        opts: pulumi.ResourceOptions | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, delivery, opts, "Game")
        place: str = self._inputs.marked(namespace)
        addresses: dict[str, Any] = {"nats_url": nats_url, "db_dsn": db_dsn}
        secrets = []
        hidden = {key: pulumi.Output.from_input(value) for key, value in addresses.items() if _is_sensitive(value)}
        if hidden:
            secret = dns_label(f"{world.project}-addresses")
            secrets.append(self._inputs.add_secret(secret, place, hidden))
            for key, value in hidden.items():
                addresses[key] = {"name": secret, "key": key, "revision": revision_of(value)}
        if world.config_db and not options.get("config_db_password"):
            values = config_db_credentials(name, self, world, namespace)
            self.config_db_dsn = values["uri"]
            secret = config_db_secret_name(world)
            secrets.append(self._inputs.add_secret(secret, place, values))
            options["config_db_password"] = SecretRef(name=secret, key="password")
            addresses["db_dsn"] = addresses["db_dsn"] or SecretRef(name=secret, key="uri")

        arguments = {
            "namespace": place,
            "images": images,
            "auth_mode": auth_mode,
            "argus_auth_url": _cleaned(argus_auth_url, clean_auth_url),
            "otel_endpoint": _cleaned(otel_endpoint, clean_otlp_endpoint),
        }
        with plain_errors():
            settled = ManifestOptions.model_validate(self._inputs.marked(arguments | addresses | options))
            self._deliver(self._declare([*secrets, *manifests(world, settled)]))
        self.urls = self._once_ready(self._inputs.filled(urls(world, settled)))
        self.register_outputs({"urls": self.urls})


def _is_sensitive(address: object) -> bool:
    return is_pending(address) or (isinstance(address, str) and redact(address) != address)


def _cleaned(value: Any, clean: Callable[[str], str]) -> Any:
    """The options clean a plain value themselves, but never see an Output's."""
    return pulumi.Output.from_input(value).apply(clean) if is_pending(value) else value
