"""What could cost a world or a secret, and is not bad enough to refuse a deploy."""

from collections.abc import Iterator

from worldstack.automation.doctor.cluster import service_endpoints
from worldstack.automation.doctor.findings import Finding, failed, ok, unchecked
from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.cluster.checks.shards import nats_identity
from worldstack.inputs.sources import missing_backup_secrets
from worldstack.k8s.helpers.nats import MONITOR_PORT
from worldstack.k8s.objects.common import Manifest
from worldstack.planning.plan import Plan

_SECOND = 10**9
_LONGEST_SYNC = 10 * _SECOND
_LONGEST_SILENCE = 30 * _SECOND
"""After that, a lost node's worlds start elsewhere."""
_BY_HAND = "Check sync_interval, ping_interval and ping_max there, and set snapshots.checkpoints.max_bytes."


def check_secrets(plan: Plan) -> Iterator[Finding]:
    yield from map(failed, missing_backup_secrets(plan.sources))
    if plan.sources.tier.protected and isinstance(plan.game.snapshots.checkpoints.webhook, str):
        detail = "the webhook is plain text, so anyone who can list pods can post to it"
        yield unchecked(detail, "If its URL is a secret, give it as {secret = {name, key}}.")


def check_supplied_nats(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    if plan.helpers.nats or plan.game.snapshots.storage != "jetstream":
        return
    settings = _server_settings(cluster, plan)
    if not settings:
        yield unchecked(f"NATS does not show its settings on port {MONITOR_PORT} of a pod in this cluster", _BY_HAND)
        return

    faults = []
    jetstream = settings.get("jetstream", {}).get("config", {})
    sync_interval = jetstream.get("sync_interval", 0)
    if sync_interval > _LONGEST_SYNC and not jetstream.get("sync_always"):
        detail = (
            f"NATS writes through to its disk every {sync_interval // _SECOND} s, so a power cut can lose that much"
        )
        faults.append((detail, 'Set sync_interval: "1s" in its jetstream block.'))
    silence = settings["ping_interval"] * (settings["ping_max"] + 1)
    if silence > _LONGEST_SILENCE:
        detail = f"NATS keeps a silent client for {silence // _SECOND} s, so a frozen node may save when it wakes"
        faults.append((detail, 'Set ping_interval: "5s" and ping_max: 5.'))
    if plan.game.has_keeper and not plan.game.snapshots.checkpoints.max_bytes:
        detail = f"checkpoints may fill all {jetstream.get('max_storage', 0):,} bytes, unless the account has a limit"
        faults.append((detail, "Set snapshots.checkpoints.max_bytes, to leave room for the engine's own saves."))
    # Only a protected tier is held to these.
    finding = failed if plan.sources.tier.protected else unchecked
    yield from (finding(*fault) for fault in faults)
    if not faults:
        yield ok("NATS survives a power cut and a frozen node, and the checkpoints have a cap")


def _server_settings(cluster: Cluster, plan: Plan) -> Manifest | None:
    """NATS tells them to no client. Its monitoring port does, and the API server can reach that."""
    for server in sorted(nats_identity(cluster, plan.namespace, plan.game.nats_url, None).servers):
        service, _, namespace = server.rpartition(":")[0].partition(".")
        if not (service.replace("-", "").isalnum() and namespace.replace("-", "").isalnum()):
            continue
        try:
            if endpoints := service_endpoints(cluster, namespace, service):
                pod = endpoints[0].get("targetRef", {}).get("name")
                return cluster.read(f"/api/v1/namespaces/{namespace}/pods/{pod}:{MONITOR_PORT}/proxy/varz")
        except ApiError:  # The port is not open, or we may not use the proxy.
            continue
    return None
