"""The settings of a provisioned OpenTelemetry Collector."""

from typing import Annotated

from pydantic import Field

from worldstack.options.helpers import HelperName, HelperPlace, HelperSettings
from worldstack.options.values import Image, Value, matching

COLLECTOR_IMAGE = "ghcr.io/open-telemetry/opentelemetry-collector-releases/opentelemetry-collector-k8s:0.165.0"
GRPC_PORT = 4317


class OtelCollectorSettings(HelperSettings):
    image: Image = COLLECTOR_IMAGE
    """Components get renamed between versions, so a distant one may not take our configuration."""
    export_to: (
        Annotated[str, matching(r"https?://[\w.-]+:\d+", 'a URL with a port, such as "https://otlp.example.com:4317"')]
        | None
    ) = None
    """An OTLP gRPC endpoint: `https://host:port`, or `http://` for no TLS. Without it, spans go to the log."""
    export_headers: dict[Annotated[str, matching(r"[\w-]+", "the name of a header")], Value] = Field(
        default_factory=dict
    )
    """Sent with each export: text, or `{secret: {name, key}}`."""


class OtelCollectorOptions(OtelCollectorSettings, HelperPlace):
    name: HelperName = "otel-collector"

    @property
    def endpoint(self) -> str:
        """The address to pass on."""
        return f"{self.host}:{GRPC_PORT}"
