"""NATS, Postgres and the collector. Each stands alone, and tells its caller the address to pass on."""

from typing import Any, TypeVar

import pulumi

from worldstack.cluster.api.client import Cluster
from worldstack.cluster.rollout.password_rotation import admit_login, end_old_logins
from worldstack.components.component import Component, Delivery
from worldstack.components.credentials import SecretValues, helper_credentials
from worldstack.components.reporting import plain_errors
from worldstack.k8s.helpers.nats import nats_manifests
from worldstack.k8s.helpers.otel import otel_collector_manifests
from worldstack.k8s.helpers.postgres import postgres_manifests
from worldstack.k8s.objects.common import Manifest
from worldstack.names import dns_label
from worldstack.options.helpers import MAX_NAME, HelperPlace
from worldstack.options.nats import NatsOptions
from worldstack.options.otel import OtelCollectorOptions
from worldstack.options.postgres import PostgresOptions
from worldstack.options.values import SecretRef

H = TypeVar("H", bound=HelperPlace)


class _Helper(Component):
    def _options(self, model: type[H], **arguments: Any) -> H:
        with plain_errors():
            return model.model_validate(
                {"name": dns_label(self._component_name, MAX_NAME), **self._inputs.marked(arguments)}
            )

    def _deliver_with_password(self, options: NatsOptions | PostgresOptions, objects: list[Manifest]) -> SecretValues:
        values = helper_credentials(self._component_name, self, options, self._inputs.filled(options.namespace))
        self._deliver(self._declare([self._inputs.add_secret(options.name, options.namespace, values), *objects]))
        if options.password_generation > 1:
            self.run_after(self.ready, admit_login, options)
            self.run_after(self.ready, self._end_old_logins_if_settled, options)
        return values

    def _end_old_logins_if_settled(self, cluster: Cluster, options: NatsOptions | PostgresOptions) -> None:
        """We cannot know when the users of a new password have restarted. So the old one ends in the next run."""
        if not self._has_new_login:
            end_old_logins(cluster, options)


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
        values = self._deliver_with_password(settled, nats_manifests(settled))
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
        values = self._deliver_with_password(settled, postgres_manifests(settled))
        self.dsn, self.dsn_ref = self._once_ready(values["uri"]), settled.dsn
        self.register_outputs({"dsn": self.dsn})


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
        self._deliver(self._declare(otel_collector_manifests(settled)))
        self.endpoint = pulumi.Output.from_input(self._inputs.filled(settled.endpoint))
        self.register_outputs({"endpoint": self.endpoint})
