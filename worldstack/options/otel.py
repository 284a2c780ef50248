"""The settings of a provisioned OpenTelemetry Collector."""

from typing import Annotated

from pydantic import Field

from worldstack.options.helpers import HelperName, HelperPlace, HelperSettings
from worldstack.options.values import Image, Value, matching

COLLECTOR_IMAGE = "ghcr.io/open-telemetry/opentelemetry-collector-releases/opentelemetry-collector-k8s:0.165.0"
GRPC_PORT = 4317

ExportUrl = Annotated[
    str, matching(r"https?://[\w.-]+:\d+", 'a URL with a port, such as "https://otlp.example.com:4317"')
]
HeaderName = Annotated[str, matching(r"[\w-]+", "the name of a header")]


class OtelCollectorSettings(HelperSettings):
    image: Image = COLLECTOR_IMAGE
    """The collector's components get renamed between versions, so a much older or newer one may refuse worldstack's
    configuration."""
    export_to: ExportUrl | None = None
    """The OTLP gRPC endpoint to send spans to, as `https://host:port`, or with `http://` for no TLS. Without it, spans
    go to the collector's log."""
    export_headers: dict[HeaderName, Value] = Field(default_factory=dict)
    """These headers are sent with each export. Each value is text, or `{secret: {name, key}}`."""


class OtelCollectorOptions(OtelCollectorSettings, HelperPlace):
    name: HelperName = "otel-collector"

    @property
    def endpoint(self) -> str:
        """The address to pass on."""
        return f"{self.host}:{GRPC_PORT}"
