"""The settings of monitoring."""

from typing import Annotated

from pydantic import Field, field_validator

from worldstack.options.alerts import RULES
from worldstack.options.network import Callers
from worldstack.options.values import LabelValue, MetadataKey, matching
from worldstack.validation import Model, Switchable, choose_from

AlertLabels = dict[Annotated[str, matching(r"(?a)[a-zA-Z_]\w*", "the name of a Prometheus label")], str]


class Alert(Switchable):
    """`false` is short for `enabled = false`."""

    enabled: bool = True
    labels: AlertLabels = Field(default_factory=dict)
    """Laid over its own, such as `severity`."""
    wait: Annotated[str, matching(r"\d{1,4}[smh]", 'a time, such as "5m"')] | None = None
    """How long it must hold before it fires."""


class Monitoring(Model):
    pod_monitor: bool = False
    """Add a PodMonitor, for the Prometheus Operator."""
    scrape_annotations: bool = False
    """Add `prometheus.io/scrape` and its like to the pods. A change restarts them."""
    rules: bool = False
    """Add a PrometheusRule with the alerts."""
    dashboard: bool = False
    """Add the dashboard as a ConfigMap, with the label that Grafana's sidecar looks for."""
    labels: dict[MetadataKey, LabelValue] = Field(default_factory=dict)
    """For those objects, since a Prometheus often takes only the ones with its own label."""
    alerts: dict[str, Alert] = Field(default_factory=dict)
    """By name, or `"*"` for all."""
    drill_late_after: Annotated[int, Field(ge=1)] = 180_000
    """Seconds without a good drill after which that is an alert."""
    runbook_url: str = "docs/runbook.md"
    """Where your people read worldstack's runbook. Each alert links to its own entry there."""
    scrapers: Callers = Field(default_factory=Callers)
    """Who may read the metrics, where there are NetworkPolicies."""

    @field_validator("alerts")
    @classmethod
    def _are_known(cls, alerts: dict[str, Alert]) -> dict[str, Alert]:
        for name in alerts.keys() - {"*", *RULES}:
            raise ValueError(f'"{name}" is not an alert. {choose_from(name, RULES)}')
        return alerts
