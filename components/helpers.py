"""NATS, Postgres and the collector. Each stands alone, and tells its caller the address to pass on."""

from typing import Any, TypeVar

import pulumi

from worldstack.cluster.client import Cluster
from worldstack.cluster.database import follow_password
from worldstack.components.component import Component, Delivery
from worldstack.components.inputs import generated_password
from worldstack.components.reporting import plain_errors
from worldstack.k8s.helpers import MAX_NAME, HelperPlace
from worldstack.k8s.nats import NatsOptions, nats_manifests
from worldstack.k8s.objects import Manifest
from worldstack.k8s.otel import OtelCollectorOptions, otel_collector_manifests
from worldstack.k8s.postgres import PostgresOptions, postgres_manifests
from worldstack.k8s.values import SecretRef
from worldstack.names import dns_label

H = TypeVar("H", bound=HelperPlace)


class _Helper(Component):
    def _options(self, model: type[H], **arguments: Any) -> H:
        with plain_errors():
            return model.model_validate({"name": dns_label(self._name, MAX_NAME), **self._inputs.marked(arguments)})

    def _credentials(
        self, options: NatsOptions | PostgresOptions, generation: int = 1
    ) -> tuple[Manifest, pulumi.Output[dict[str, str]]]:
        """The helper's Secret, and the values in it."""
        password = generated_password(f"{self._name}/password", self, generation)
        values = pulumi.Output.all(self._inputs.filled(options.namespace), password).apply(
            lambda known: options.model_copy(update={"namespace": known[0]}).secret_values(known[1])
        )
        by_key = {key: values[key] for key in options.secret_values("unused")}
        return self._secret(options.name, options.namespace, by_key), values


class Nats(_Helper):
    """NATS with JetStream on a volume, and a generated password. Further keyword arguments are those of NatsOptions."""

    url: pulumi.Output[str]
    """A secret, which resolves once NATS runs."""
    url_ref: SecretRef
    """The same, for workloads in this namespace."""

    def __init__(
        self,
        name: str,
        *,
        namespace: pulumi.Input[str],
        delivery: Delivery | None = None,
        opts: pulumi.ResourceOptions | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, delivery, opts, "Nats")
        settled = self._options(NatsOptions, namespace=namespace, **options)
        secret, values = self._credentials(settled)
        self._deliver([secret, *nats_manifests(settled)])
        self.url, self.url_ref = self._once_ready(values["url"]), settled.url
        self.register_outputs({"url": self.url})


class Postgres(_Helper):
    """Postgres on a volume, with a generated password. Further keyword arguments are those of PostgresOptions."""

    dsn: pulumi.Output[str]
    """A secret, which resolves once Postgres runs."""
    dsn_ref: SecretRef
    """The same, for workloads in this namespace."""

    def __init__(
        self,
        name: str,
        *,
        namespace: pulumi.Input[str],
        delivery: Delivery | None = None,
        opts: pulumi.ResourceOptions | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, delivery, opts, "Postgres")
        settled = self._options(PostgresOptions, namespace=namespace, **options)
        secret, values = self._credentials(settled, settled.password_generation)
        self._deliver([secret, *postgres_manifests(settled)])
        self.dsn, self.dsn_ref = self._once_ready(values["uri"]), settled.dsn
        self.register_outputs({"dsn": self.dsn})

    def _before_update(self, cluster: Cluster, manifest: Manifest) -> None:
        if manifest["kind"] == "Secret":
            follow_password(cluster, manifest)
        super()._before_update(cluster, manifest)


class OtelCollector(_Helper):
    """An OpenTelemetry Collector. Further keyword arguments are those of OtelCollectorOptions."""

    endpoint: pulumi.Output[str]
    """`host:port` for OTLP over gRPC. A game need not wait for its collector, so this does not."""

    def __init__(
        self,
        name: str,
        *,
        namespace: pulumi.Input[str],
        delivery: Delivery | None = None,
        opts: pulumi.ResourceOptions | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, delivery, opts, "OtelCollector")
        settled = self._options(OtelCollectorOptions, namespace=namespace, **options)
        self._deliver(otel_collector_manifests(settled))
        self.endpoint = pulumi.Output.from_input(self._inputs.filled(settled.endpoint))
        self.register_outputs({"endpoint": self.endpoint})
