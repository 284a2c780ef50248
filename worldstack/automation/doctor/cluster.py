"""Whether the cluster can run the game, and whether you may deploy it there."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from worldstack.automation.doctor.findings import Finding, failed, ok, unchecked
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.checks.room import read_room
from worldstack.cluster.rollout.readiness import WORKLOAD_KINDS
from worldstack.errors import collected_warnings, listed
from worldstack.field_paths import value_at
from worldstack.history.checks.room import shortages
from worldstack.k8s.objects.common import Manifest, key_of, starts_asleep
from worldstack.options.routing import Routing
from worldstack.planning.plan import Plan

_OLDEST_KUBERNETES = (1, 29)


class _Permission(NamedTuple):
    group: str
    resource: str
    verb: str


_ON_PODS = [
    _Permission("", "pods", "create"),
    _Permission("", "pods", "list"),
    _Permission("", "pods", "delete"),
    _Permission("", "pods/log", "get"),
    _Permission("", "pods/exec", "create"),
]


def check_version(cluster: Cluster) -> Iterator[Finding]:
    version = cluster.request("GET", "/version")["gitVersion"]
    major_and_minor = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    detail = f"{cluster.name} is Kubernetes {version}"
    if major_and_minor >= _OLDEST_KUBERNETES:
        yield ok(detail)
    else:
        yield failed(detail, "Upgrade to 1.29 or later, for native sidecars.")


def check_permissions(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    needed = set(_ON_PODS)
    for api_version, kind in sorted({(each["apiVersion"], each["kind"]) for each in plan.objects}):
        if resource := cluster.kinds(api_version).get(kind):
            group = api_version.rpartition("/")[0]
            needed |= {_Permission(group, resource["name"], verb) for verb in ("get", "create", "patch", "delete")}
        else:
            yield failed(f"the cluster has no kind {kind} in {api_version}", "Install its CRD.")

    denied = [f"{each.verb} {each.resource}" for each in sorted(needed) if not _may(cluster, plan.namespace, each)]
    if denied:
        remedy = "Ask for the admin role there. If you may not make it, set create_namespace = false."
        yield failed(f"you may not {listed(denied)}", remedy)
    else:
        yield ok(f"you may deploy to namespace {plan.namespace}")


def _may(cluster: Cluster, namespace: str, permission: _Permission) -> bool:
    resource, _, subresource = permission.resource.partition("/")
    is_outside_namespace = resource == "namespaces" and permission.verb == "create"
    asked = {
        "namespace": "" if is_outside_namespace else namespace,
        "group": permission.group,
        "resource": resource,
        "subresource": subresource,
        "verb": permission.verb,
    }
    review = {"spec": {"resourceAttributes": asked}}
    answer = cluster.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
    return bool(answer["status"]["allowed"])


def check_router(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    routing = plan.game.routing
    if not routing:
        yield ok("none: the game is reachable only inside the cluster")
    elif routing.gateway:
        yield _check_gateway(cluster, routing.gateway.namespace or plan.namespace, routing.gateway.name)
    else:
        yield _check_ingress_class(cluster, routing)


def _check_gateway(cluster: Cluster, namespace: str, name: str) -> Finding:
    metadata = {"name": name, "namespace": namespace}
    if cluster.get({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway", "metadata": metadata}):
        return ok(f"Gateway {namespace}/{name} exists")
    return failed(f"Gateway {namespace}/{name} does not exist", "Correct routing.gateway.")


def _check_ingress_class(cluster: Cluster, routing: Routing) -> Finding:
    classes = cluster.find("networking.k8s.io/v1", "IngressClass", None)
    is_traefik = routing.kind == "traefik"
    if is_traefik and not classes and cluster.kinds("traefik.io/v1alpha1"):
        return ok("Traefik's CRDs are installed, and it serves an Ingress that has no class")

    fitting = [each for each in classes if not is_traefik or "traefik" in each["spec"].get("controller", "")]
    if name := _chosen_class(fitting, routing.ingress_class, "ingressclass"):
        return ok(f"IngressClass {name}")
    if is_traefik and fitting and not routing.ingress_class:  # Traefik need not be the default.
        return ok(f"IngressClass {_names(fitting)}")
    remedy = "Install the router, or set routing.kind and routing.ingress_class."
    return failed(f"no IngressClass fits; the cluster has {_names(classes)}", remedy)


def check_storage(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    wanted = {each["spec"].get("storageClassName") for each in plan.objects if each["kind"] == "PersistentVolumeClaim"}
    if not wanted:
        yield ok("the stack has no volume")
        return
    classes = cluster.find("storage.k8s.io/v1", "StorageClass", None)
    for name in sorted(wanted, key=str):
        if found := _chosen_class(classes, name, "storageclass"):
            yield ok(f"StorageClass {found}")
        else:
            detail = f'no StorageClass "{name}"' if name else "no default StorageClass"
            yield failed(detail, f"Set storage_class to one of: {_names(classes)}.")


def check_room(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    """For a deploy that replaces every pod. If the stack is not deployed yet, that is its first."""
    with collected_warnings() as unread:
        room = read_room(cluster, plan.namespace)
    workloads = {key_of(each) for each in plan.objects if each["kind"] in WORKLOAD_KINDS and not starts_asleep(each)}
    found = shortages(plan.objects, workloads, room, then_again=True)
    for shortage in found:
        yield failed(shortage, "Make room, or ask for less. If an autoscaler adds nodes, ignore a lack of those.")
    yield from (unchecked(str(each)) for each in unread)
    if not (found or unread):
        yield ok("the nodes and quotas have room for every pod, and for a second one in a rollout")


def service_endpoints(cluster: Cluster, namespace: str, service: str) -> list[Manifest]:
    slices = cluster.find("discovery.k8s.io/v1", "EndpointSlice", namespace, f"kubernetes.io/service-name={service}")
    return [endpoint for each in slices for endpoint in each.get("endpoints") or []]


def _chosen_class(classes: list[Manifest], name: str | None, kind: str) -> str | None:
    """The class of that name. With no name, the default class."""
    if name:
        return name if any(each["metadata"]["name"] == name for each in classes) else None
    for each in classes:
        if value_at(each, ("metadata", "annotations", f"{kind}.kubernetes.io/is-default-class")) == "true":
            return str(each["metadata"]["name"])
    return None


def _names(objects: list[Manifest]) -> str:
    return ", ".join(each["metadata"]["name"] for each in objects) or "none"
