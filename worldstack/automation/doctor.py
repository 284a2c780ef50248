"""What a first deploy needs, checked one thing at a time. Nothing is changed, and no pod is started."""

import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from worldstack.automation.images.registry import has_registry, look_up
from worldstack.automation.pulumi import engine
from worldstack.automation.pulumi.command import pulumi_command
from worldstack.automation.pulumi.runtime import require_supported_provider
from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.cluster.checks.preflight import missing_secrets, supplies_secret
from worldstack.errors import WorldstackError, listed
from worldstack.field_paths import value_at
from worldstack.history.record import configured_images
from worldstack.inputs.regions import regions_in_code
from worldstack.k8s.objects.common import Manifest
from worldstack.planning.images import to_build
from worldstack.planning.plan import Plan

_OLDEST_KUBERNETES = (1, 29)

Findings = Iterator[tuple[bool | None, str, str]]
"""Whether all is well, if that can be told; what was seen; and what mends it."""


@dataclass(frozen=True)
class Result:
    subject: str
    outcome: Literal["ok", "FAILED", "unchecked"]
    detail: str
    remedy: str = ""


def examine(plan: Plan) -> list[Result]:
    cluster, results = Cluster(plan.sources.tier.context), list[Result]()
    checks: dict[str, Callable[[Cluster, Plan], Findings]] = {
        "tools": _tools,
        "state": _state,
        "region": _region,
        "registry": _registry,
        "cluster": _version,
        "permissions": _permissions,
        "router": _router,
        "storage": _storage,
        "references": _references,
    }
    for subject, check in checks.items():
        try:
            for is_well, detail, remedy in (
                [(None, "needs the cluster", "")] if cluster.was_unreachable else check(cluster, plan)
            ):
                outcome = "ok" if is_well else "unchecked" if is_well is None else "FAILED"
                results.append(Result(subject, outcome, detail, "" if is_well else remedy))  # type: ignore[arg-type]
        except WorldstackError as error:
            is_forbidden = isinstance(error, ApiError) and error.status == 403
            results.append(Result(subject, "unchecked" if is_forbidden else "FAILED", str(error)))
    return results


def _tools(_: Cluster, plan: Plan) -> Findings:
    for program in ["go", *(plan.sources.tier.load or [])[:1]] if to_build(plan.sources) else []:
        yield bool(path := shutil.which(program)), path or f"{program} is not on PATH", f"Install {program}."
    require_supported_provider()
    yield True, f"Pulumi {pulumi_command().version}", ""


def _state(_: Cluster, plan: Plan) -> Findings:
    name = plan.sources.name
    try:
        engine.outputs(engine.open_stack(plan.sources.project, name))
        yield True, f"the backend has stack {name}, and its key opens it", ""
    except engine.NoStackError:
        yield bool(to_build(plan.sources)), f"the backend has no stack {name} yet", f"Run `pulumi stack init {name}`."


def _region(_: Cluster, plan: Plan) -> Findings:
    if named := regions_in_code(plan.sources.world_file.parent):
        detail = f"the tier has {plan.game.region}, and the game's code names {' and '.join(named)}"
        yield plan.game.region in named, detail, "Set the tier's region, or commands between shards are dropped."


def _registry(_: Cluster, plan: Plan) -> Findings:
    push = f"Run `worldstack build {plan.sources.name} --push`, or correct the tier's image and the stack's tag."
    for image in sorted(filter(has_registry, set(configured_images(plan).values()))):
        try:
            yield bool(found := look_up(image)), f"{image} {'exists' if found else 'does not exist'}", push
        except WorldstackError as error:
            yield False, str(error), "Check the tier's image. The nodes need a login too: see pods.pull_secrets."


def _version(cluster: Cluster, _: Plan) -> Findings:
    version = cluster.request("GET", "/version")["gitVersion"]
    is_recent = tuple(map(int, re.findall(r"\d+", version)[:2])) >= _OLDEST_KUBERNETES
    yield is_recent, f"{cluster.name} is Kubernetes {version}", "Upgrade to 1.29 or later, for native sidecars."


def _permissions(cluster: Cluster, plan: Plan) -> Findings:
    needed = {("", "pods", verb) for verb in ("create", "list", "delete")} | {
        ("", "pods/log", "get"),
        ("", "pods/exec", "create"),
    }
    for api_version, kind in sorted({(each["apiVersion"], each["kind"]) for each in plan.objects}):
        if resource := cluster.kinds(api_version).get(kind):
            group = api_version.rpartition("/")[0]
            needed |= {(group, resource["name"], verb) for verb in ("get", "create", "patch", "delete")}
        else:
            yield False, f"the cluster has no kind {kind} in {api_version}", "Install its CRD."

    def is_allowed(group: str, name: str, verb: str) -> bool:
        resource, _, part = name.partition("/")
        asked = {
            "namespace": plan.namespace * ((name, verb) != ("namespaces", "create")),
            "group": group,
            "resource": resource,
            "subresource": part,
            "verb": verb,
        }
        review = {"spec": {"resourceAttributes": asked}}
        answer = cluster.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
        return bool(answer["status"]["allowed"])

    denied = [f"{verb} {name}" for group, name, verb in sorted(needed) if not is_allowed(group, name, verb)]
    detail = f"you may not {listed(denied)}" if denied else f"you may deploy to namespace {plan.namespace}"
    yield not denied, detail, "Ask for the admin role there. If you may not make it, set create_namespace = false."


def _router(cluster: Cluster, plan: Plan) -> Findings:
    if not (routing := plan.game.routing):
        yield True, "none: the game is reachable only inside the cluster", ""
    elif gateway := routing.gateway:
        place = {"name": gateway.name, "namespace": gateway.namespace or plan.namespace}
        found = cluster.get({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway", "metadata": place})
        detail = f"Gateway {place['namespace']}/{gateway.name} {'exists' if found else 'does not exist'}"
        yield bool(found), detail, "Correct routing.gateway."
    else:
        classes = cluster.find("networking.k8s.io/v1", "IngressClass", None)
        is_traefik = routing.kind == "traefik"
        fitting = [each for each in classes if not is_traefik or "traefik" in each["spec"].get("controller", "")]
        name = _chosen(fitting, routing.ingress_class, "ingressclass") or (
            is_traefik and not routing.ingress_class and _names(fitting)
        )
        detail = (
            f"IngressClass {name}" if name else f"no IngressClass fits; the cluster has {_names(classes) or 'none'}"
        )
        if is_traefik and not classes and cluster.kinds("traefik.io/v1alpha1"):
            name, detail = "none", "Traefik's CRDs are installed, and it serves an Ingress that has no class"
        yield bool(name), detail, "Install the router, or set routing.kind and routing.ingress_class."


def _storage(cluster: Cluster, plan: Plan) -> Findings:
    wanted = {each["spec"].get("storageClassName") for each in plan.objects if each["kind"] == "PersistentVolumeClaim"}
    classes = cluster.find("storage.k8s.io/v1", "StorageClass", None) if wanted else []
    for name in sorted(wanted, key=str):
        lack = f'no StorageClass "{name}"' if name else "no default StorageClass"
        found = _chosen(classes, name, "storageclass")
        yield (
            bool(found),
            f"StorageClass {found}" if found else lack,
            f"Set storage_class to one of: {_names(classes) or 'none'}.",
        )
    if not wanted:
        yield True, "the stack has no volume", ""


def _references(cluster: Cluster, plan: Plan) -> Findings:
    for name, problem in (missing := missing_secrets(cluster, plan)):
        yield None if supplies_secret(plan, name) else False, problem, "Make it, or add an ExternalSecret to objects."
    for kind, reference in plan.references.items():
        if reference.is_provisioned or reference.pulumi_secret:
            yield True, f"{kind} is {'provisioned' if reference.is_provisioned else 'in a Pulumi secret'}", ""
        elif secret := reference.secret:
            found = cluster.read(f"/api/v1/namespaces/{plan.namespace}/secrets/{secret.name}")
            if value_at(found, ("data", secret.key)):
                yield True, f"{kind} is in Secret {secret.name}", ""
            elif all(name != secret.name for name, _ in missing):
                yield None, f"{kind}: there is no Secret {secret.name}, so the shards start without one", ""
        elif reference.stack:
            lender = engine.outputs(engine.open_stack(plan.sources.project, reference.stack))
            is_there = bool(value_at(lender, ("addresses", kind)))
            yield is_there, f"{kind} is that of stack {reference.stack}", f"Deploy {reference.stack} with one first."
        else:
            yield _address(cluster, plan, kind, str(reference.address))


def _address(cluster: Cluster, plan: Plan, kind: str, address: str) -> tuple[bool | None, str, str]:
    """Only a Service's can be judged from here: pods may reach what this machine cannot."""
    host = re.split(r"[:/,?\s]", re.sub(r"^.*?(://([^@/]*@)?|host=)", "", address))[0]
    name, _, namespace = re.sub(r"\.svc(\.cluster\.local)?\.?$", "", host).partition(".")
    if "." in namespace or not re.fullmatch(r"[a-z0-9-]+", name):
        return None, f"{kind} is at {address}, outside the cluster", "The first deploy shows whether pods reach it."
    place = f"{namespace or plan.namespace}/{name}"
    slices = cluster.find(
        "discovery.k8s.io/v1", "EndpointSlice", namespace or plan.namespace, f"kubernetes.io/service-name={name}"
    )
    is_up = any(value_at(it, ("conditions", "ready")) for each in slices for it in each.get("endpoints") or [])
    return (
        is_up,
        f"{kind}: Service {place} {'has a ready pod' if is_up else 'is missing, or has no ready pod'}",
        f"Start it, or pin another {kind}." + " If that host is no Service, ignore this." * (host.count(".") == 1),
    )


def _chosen(classes: list[Manifest], name: str | None, kind: str) -> str | None:
    """The class of that name, or else the default one."""
    default = ("metadata", "annotations", f"{kind}.kubernetes.io/is-default-class")
    fitting = [it for it in classes if (it["metadata"]["name"] == name if name else value_at(it, default) == "true")]
    return _names(fitting[:1]) or None


def _names(objects: list[Manifest]) -> str:
    return ", ".join(each["metadata"]["name"] for each in objects)
