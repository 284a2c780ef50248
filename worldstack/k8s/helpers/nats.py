"""NATS with JetStream on a volume, behind a password."""

from worldstack.k8s.helpers.common import helper_identity, helper_service, stateful_set
from worldstack.k8s.objects.common import Manifest, config_map, secret_manifest
from worldstack.k8s.objects.network import network_policies
from worldstack.k8s.objects.pods import (
    container,
    disruption_budget,
    environment,
    field_variable,
    go_memory_limit,
    literal,
    pod_template,
    spread_over_nodes,
)
from worldstack.k8s.objects.volumes import Volumes
from worldstack.k8s.objects.workloads import Identity
from worldstack.merging import merge
from worldstack.names import digest
from worldstack.options.nats import CLIENT_PORT, NatsOptions
from worldstack.options.values import SecretRef

CLUSTER_PORT = 6222
MONITOR_PORT = 8222

_RESOURCES = {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}
# A drain stops NATS and the shards together, and their final saves need JetStream. Shards have 10 s to leave.
_OUTLIVE_CLIENTS = (
    "for second in 1 2 3 4 5 6 7 8 9 10; do "
    f"wget -qO- http://127.0.0.1:{MONITOR_PORT}/connz | grep -q '\"num_connections\": *0,' && break; sleep 1; done"
)
_HAND_CLIENTS_OVER = "nats-server --signal ldm=/var/run/nats/nats.pid"
# Logins are lines of `user:password`. A server admits the one in its Secret's URL, and those on its volume.
_WRITE_LOGINS = (
    """awk -F: 'BEGIN { print "users: [" } !seen[$1]++ { print "{user: \\"" $1 "\\", password: \\"" $2 "\\"}" } """
    """END { print "]" }' >/var/run/nats/logins.conf"""
)
_START = (
    f'login=${{URL#*//}}; echo "${{login%@*}}" | cat - /data/logins 2>/dev/null | {_WRITE_LOGINS}; '
    "exec nats-server --config /etc/nats/nats.conf"
)
STORE_LOGINS = (
    f'cat - "$@" >/data/logins.new && mv /data/logins.new /data/logins && </data/logins {_WRITE_LOGINS} && '
    "nats-server --signal reload=/var/run/nats/nats.pid"
)
"""A script that has a running server admit only the logins on standard input, and in the files that it is given."""


def nats_manifests(options: NatsOptions, password: str | None = None) -> list[Manifest]:
    """Without a password, supply the Secret yourself: `options.name`, holding `options.secret_values(password)`."""
    identity = helper_identity(options, "nats")
    peers = f"{options.name}-peers"
    config = _config(options)
    objects = []
    if password:
        objects.append(secret_manifest(options.name, options.namespace, options.secret_values(password)))
    objects += [
        config_map(identity.metadata(), {"nats.conf": config}),
        _as_plain_tcp(helper_service(identity, {"nats": CLIENT_PORT})),
        _as_plain_tcp(
            helper_service(identity, {"cluster": CLUSTER_PORT}, peers, clusterIP="None", publishNotReadyAddresses=True)
        ),
        *network_policies(options.name, options.namespace, identity.selector, options.callers, CLIENT_PORT),
        *stateful_set(options, identity, _pod(options, identity, config, peers), options, options.replicas, peers),
    ]
    if options.replicas > 1:
        objects.append(disruption_budget(options.name, options.namespace, identity.selector, max_unavailable=1))
    return objects


def _as_plain_tcp(service: Manifest) -> Manifest:
    """NATS speaks first, so a service mesh that waited for the client to show its protocol would stall."""
    (port,) = service["spec"]["ports"]
    annotations = {"config.linkerd.io/opaque-ports": str(port["port"])}
    return merge(
        service, {"metadata": {"annotations": annotations}, "spec": {"ports": [port | {"appProtocol": "tcp"}]}}
    )


def _config(options: NatsOptions) -> str:
    lines = [
        "server_name: $POD_NAME",
        f"port: {CLIENT_PORT}",
        f"http_port: {MONITOR_PORT}",
        'pid_file: "/var/run/nats/nats.pid"',
        'lame_duck_grace_period: "10s"',
        'lame_duck_duration: "30s"',
        'authorization { include "../../var/run/nats/logins.conf" }',
        # A client on a lost node is dropped before its world can start elsewhere, and with it what it had yet to send.
        'ping_interval: "5s"',
        "ping_max: 5",
        "jetstream {",
        '  store_dir: "/data"',
        "  max_memory_store: 0",
        f"  max_file_store: {options.usable_bytes}",
        f'  sync_interval: "{options.sync_interval}"',
        "}",
    ]
    if options.replicas > 1:
        lines += [
            "cluster {",
            f'  name: "{options.name}"',
            f"  port: {CLUSTER_PORT}",
            "  no_advertise: true",
            '  authorization { user: "peer", password: $PASSWORD }',
            "  routes: $ROUTES",
            "}",
        ]
    return "\n".join(lines) + "\n"


def _pod(options: NatsOptions, identity: Identity, config: str, peers: str) -> Manifest:
    is_clustered = options.replicas > 1
    resources = options.resources_over(_RESOURCES)
    variables = [
        field_variable("POD_NAME", "metadata.name"),
        *environment({"PASSWORD": SecretRef(name=options.name, key="password"), "URL": options.url}),
        *environment(go_memory_limit(resources)),
    ]
    if is_clustered:
        variables.append({"name": "ROUTES", "value": _routes(options, peers)})
    volumes = Volumes()
    volumes.add("config", "/etc/nats", configMap={"name": options.name})
    volumes.add("pid", "/var/run/nats", emptyDir={})
    stop = f"{_OUTLIVE_CLIENTS}; {_HAND_CLIENTS_OVER}" if is_clustered else _OUTLIVE_CLIENTS

    def health(query: str, period: int, failures: int) -> Manifest:
        check = {"path": f"/healthz{query}", "port": MONITOR_PORT}
        return {"httpGet": check, "periodSeconds": period, "failureThreshold": failures, "timeoutSeconds": 5}

    server = container(
        "nats",
        options.image,
        command=["sh", "-c", literal(_START)],
        env=variables,
        ports=[{"name": "nats", "containerPort": CLIENT_PORT}, {"name": "monitor", "containerPort": MONITOR_PORT}],
        resources=resources,
        volumeMounts=[*volumes.mounts, {"name": "data", "mountPath": "/data"}],
        startupProbe=health("", period=1, failures=900),
        readinessProbe=health("?js-server-only=true", period=2, failures=15),
        livenessProbe=health("?js-enabled-only=true", period=30, failures=3),
        lifecycle={"preStop": {"exec": {"command": ["sh", "-c", stop]}}},
    )
    return pod_template(
        options.pods,
        identity.labels,
        [server],
        annotations={"worldstack.dev/config": digest(config)},
        terminationGracePeriodSeconds=60,
        topologySpreadConstraints=spread_over_nodes(identity.selector) if is_clustered else None,
        volumes=volumes.volumes,
    )


def _routes(options: NatsOptions, peers: str) -> str:
    hosts = [f"{options.name}-{number}.{peers}.{options.namespace}.svc" for number in range(options.replicas)]
    urls = ", ".join(f'"nats://peer:$(PASSWORD)@{host}:{CLUSTER_PORT}"' for host in hosts)
    return f"[{urls}]"
