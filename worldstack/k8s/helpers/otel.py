"""An OpenTelemetry Collector that takes OTLP, and forwards it or writes it to its log."""

from worldstack.k8s.helpers.common import helper_identity, helper_service
from worldstack.k8s.objects.common import Manifest, config_map, present
from worldstack.k8s.objects.network import network_policies
from worldstack.k8s.objects.pods import container, environment, field_variable, go_memory_limit, pod_template, revisions
from worldstack.k8s.objects.variables import Variables
from worldstack.k8s.objects.volumes import Volumes
from worldstack.k8s.objects.workloads import Identity
from worldstack.names import digest
from worldstack.options.otel import GRPC_PORT, OtelCollectorOptions
from worldstack.yaml_text import to_yaml

HTTP_PORT = 4318
HEALTH_PORT = 13133

_RESOURCES = {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}}


def otel_collector_manifests(options: OtelCollectorOptions) -> list[Manifest]:
    identity = helper_identity(options, "otel-collector")
    config = to_yaml([_config(options)])
    workload = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": identity.metadata(options.pods.annotations),
        "spec": {
            "replicas": 0 if options.stopped else 1,
            "selector": {"matchLabels": dict(identity.selector)},
            "template": _pod(options, identity, config),
        },
    }
    return [
        config_map(identity.metadata(), {"config.yaml": config}),
        helper_service(identity, {"grpc-otlp": GRPC_PORT, "http-otlp": HTTP_PORT}),
        *network_policies(options.name, options.namespace, identity.selector, options.callers, GRPC_PORT),
        workload,
    ]


def _exporters(options: OtelCollectorOptions) -> Manifest:
    if not options.export_to:
        return {"debug": {"verbosity": "normal"}}
    # What users wrote arrives through variables, which the collector does not expand a second time.
    headers = {name: f"${{env:HEADER_{number}}}" for number, name in enumerate(options.export_headers)}
    tls = {"insecure": options.export_to.startswith("http://")}
    return {"otlp_grpc": present(endpoint="${env:EXPORT_TO}", headers=headers, tls=tls)}


def _config(options: OtelCollectorOptions) -> Manifest:
    exporters = _exporters(options)
    pipeline = {"receivers": ["otlp"], "processors": ["memory_limiter", "batch"], "exporters": list(exporters)}

    def on(port: int) -> Manifest:
        return {"endpoint": f"[${{env:POD_IP}}]:{port}"}

    return {
        "receivers": {"otlp": {"protocols": {"grpc": on(GRPC_PORT), "http": on(HTTP_PORT)}}},
        "processors": {
            "memory_limiter": {"check_interval": "5s", "limit_percentage": 80, "spike_limit_percentage": 25},
            "batch": {},
        },
        "exporters": exporters,
        "extensions": {"health_check": on(HEALTH_PORT)},
        "service": {
            "extensions": ["health_check"],
            "pipelines": dict.fromkeys(("traces", "metrics", "logs"), pipeline),
        },
    }


def _pod(options: OtelCollectorOptions, identity: Identity, config: str) -> Manifest:
    resources = options.resources_over(_RESOURCES)
    variables: Variables = {
        **go_memory_limit(resources),
        **present(EXPORT_TO=options.export_to),
        **{f"HEADER_{number}": value for number, value in enumerate(options.export_headers.values())},
    }
    volumes = Volumes().add("config", "/conf", configMap={"name": options.name})
    collector = container(
        "collector",
        options.image,
        args=["--config=/conf/config.yaml"],
        env=[field_variable("POD_IP", "status.podIP"), *environment(variables)],
        ports=[{"name": "grpc-otlp", "containerPort": GRPC_PORT}, {"name": "http-otlp", "containerPort": HTTP_PORT}],
        resources=resources,
        volumeMounts=volumes.mounts,
        readinessProbe={"httpGet": {"port": HEALTH_PORT}, "periodSeconds": 2},
        livenessProbe={"httpGet": {"port": HEALTH_PORT}, "periodSeconds": 30},
    )
    annotations = {"worldstack.dev/config": digest(config), **revisions(variables)}
    return pod_template(options.pods, identity.labels, [collector], annotations=annotations, volumes=volumes.volumes)
