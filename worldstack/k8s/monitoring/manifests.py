"""What tells Prometheus and Grafana of a game."""

import re
from collections.abc import Iterator
from pathlib import Path

from worldstack.k8s.objects.common import COMPONENT_LABEL, PROJECT_LABEL, Manifest, config_map, metadata
from worldstack.k8s.objects.network import network_policies
from worldstack.keeper.formats.paths import METRICS_PORT
from worldstack.merging import merge
from worldstack.names import dns_label
from worldstack.options.alerts import RULES
from worldstack.options.game import ManifestOptions
from worldstack.options.monitoring import Alert
from worldstack.validation import given
from worldstack.world import World

DASHBOARD_FILE = Path(__file__).with_name("dashboard.json")
METRICS_PORTS = [{"name": "metrics", "containerPort": METRICS_PORT}]
_OPERATOR = "monitoring.coreos.com/v1"


def scrape_annotations(options: ManifestOptions) -> dict[str, str]:
    wanted = {"scrape": "true", "port": str(METRICS_PORT), "path": "/metrics"}
    is_wanted = options.monitoring.scrape_annotations and options.has_keeper
    return {f"prometheus.io/{key}": value for key, value in wanted.items()} if is_wanted else {}


def monitoring_manifests(world: World, options: ManifestOptions) -> Iterator[Manifest]:
    if not options.has_keeper:
        return
    settings, ours, name = options.monitoring, {PROJECT_LABEL: world.project}, dns_label(f"{world.project}-monitoring")
    place = metadata(name, options.namespace, options.pods.labels | settings.labels | ours)
    if settings.pod_monitor:
        spec = {"selector": {"matchLabels": ours}, "podMetricsEndpoints": [{"port": "metrics", "path": "/metrics"}]}
        yield {"apiVersion": _OPERATOR, "kind": "PodMonitor", "metadata": place, "spec": spec}
    if settings.rules and (rules := list(_rules(world, options))):
        spec = {"groups": [{"name": f"worldstack-{options.namespace}-{world.project}", "rules": rules}]}
        yield {"apiVersion": _OPERATOR, "kind": "PrometheusRule", "metadata": place, "spec": spec}
    if settings.dashboard:
        files = {"worldstack.json": DASHBOARD_FILE.read_text(encoding="utf-8")}
        yield config_map(merge({"labels": {"grafana_dashboard": "1"}}, place), files)
    for component in ["shard", *["gate"] * options.has_gate] if options.callers and given(settings.scrapers) else []:
        selector, policy = ours | {COMPONENT_LABEL: component}, dns_label(f"{world.project}-{component}-metrics")
        yield from network_policies(policy, options.namespace, selector, settings.scrapers, METRICS_PORT)


def _rules(world: World, options: ManifestOptions) -> Iterator[Manifest]:
    """None while nothing is meant to run, and none for what the game does not have."""
    settings, running = options.monitoring, sum(each.id not in options.stopped for each in world.instances)
    values = {
        "GAME": f'game="{options.namespace}/{world.project}"',
        "INSTANCES": running,
        "STALE_AFTER": options.snapshots.checkpoints.stale_after,
        "DRILL_LATE_AFTER": settings.drill_late_after,
        "LATE_AFTER": options.backups and options.backups.late_after,
    }
    lacking = ("Gate",) * (not options.has_gate) + ("Backup",) * (not options.has_backups)
    for name, rule in RULES.items():
        alert = Alert.model_validate(merge(given(settings.alerts.get("*")), given(settings.alerts.get(name))))
        if running and alert.enabled and not name.startswith(lacking):
            yield {
                "alert": name,
                "expr": re.sub("[A-Z_]{4,}", lambda word: str(values[word[0]]), rule.expression),
                "for": alert.wait or rule.wait,
                # Alertmanager's configs are scoped by namespace.
                "labels": {"severity": rule.severity, "namespace": options.namespace} | alert.labels,
                "annotations": {"summary": rule.summary, "runbook_url": f"{settings.runbook_url}#{name.lower()}"},
            }
