"""What is read from the cluster before a run touches it. A read may refuse the run; it never shapes a declaration."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from worldstack.cluster.api.client import ApiError, Cluster, UnknownKindError, in_parallel
from worldstack.cluster.api.waiting import polling
from worldstack.cluster.apply import field_managers as managers
from worldstack.cluster.apply.ownership import dry_run, require_ours
from worldstack.cluster.checks.missing import is_substitute
from worldstack.errors import WorldstackError, could_not_check
from worldstack.history.changes import ROUTE_KINDS
from worldstack.k8s.objects.common import EXTRA_LABEL, OWNER_LABEL, Manifest, key_of
from worldstack.k8s.objects.declaration import is_selected
from worldstack.k8s.objects.secrets import secrets_needed
from worldstack.planning.plan import Plan

Fingerprint = dict[str, str]


def fingerprint(cluster: Cluster, namespace: str) -> Fingerprint:
    """A UID that tells this cluster from any other, whatever its address and credentials.

    Someone confined to the stack's namespace gets one from there.
    """
    paths = {"cluster": "kube-system", f"namespace {namespace}": f"{namespace}/serviceaccounts/default"}
    for mark, path in paths.items():
        try:
            if found := cluster.read(f"/api/v1/namespaces/{path}"):
                return {mark: found["metadata"]["uid"]}
        except ApiError as error:
            if error.status != 403:
                raise
    could_not_check(f"which cluster {cluster.name} reaches: it may read neither kube-system nor service accounts.")
    return {}


def is_same_cluster(one: Fingerprint, other: Fingerprint) -> bool | None:
    """None if the two have no mark in common."""
    return next((one[mark] == other[mark] for mark in sorted(one) if mark in other), None)


def preflight(cluster: Cluster, plan: Plan) -> list[str]:
    """Every reason that the plan cannot be delivered. Whatever could not be checked gives a warning."""
    has_namespace = _has_namespace(cluster, plan.namespace)
    if not has_namespace and not plan.sources.tier.create_namespace:
        return [
            f'Namespace "{plan.namespace}" does not exist, and the tier sets create_namespace = false. Have it made.'
        ]
    if unknown := _unknown_kinds(cluster, plan.objects):
        return unknown
    problems = [*_refusals(cluster, plan), *_claimed_urls(cluster, plan)]
    # A Secret cannot precede its namespace, or an extra object that makes it. `wait_for_secrets` comes after those.
    missing = missing_secrets(cluster, plan)
    return problems + [problem for name, problem in missing if has_namespace and not supplies_secret(plan, name)]


def supplies_secret(plan: Plan, name: str) -> bool:
    """Whether an extra object names it, as an ExternalSecret would."""
    return json.dumps(name) in json.dumps([each for each in plan.objects if EXTRA_LABEL in each["metadata"]["labels"]])


def missing_secrets(cluster: Cluster, plan: Plan) -> list[tuple[str, str]]:
    """Each Secret, or key of one, that the stack uses but neither makes nor finds: its name, and the problem."""
    own = {each["metadata"]["name"] for each in plan.objects if each["kind"] == "Secret"}
    problems = {}
    for (name, key), user in secrets_needed(plan.objects).items():
        if name in own:
            continue
        try:
            secret = cluster.read(f"/api/v1/namespaces/{plan.namespace}/secrets/{name}")
        except ApiError as error:
            could_not_check(f"that Secret {name} exists: {error}")
            continue
        if not secret or (key and key not in secret.get("data", {})):
            fault, need = ("lacks a key" if secret else "does not exist"), (f'key "{key}"' if key else "it")
            problems[name, key] = f'Secret "{name}" in namespace {plan.namespace} {fault}, and {user} needs {need}.'
    return [(name, problem) for (name, _), problem in problems.items()]


def wait_for_secrets(cluster: Cluster, plan: Plan, seconds: float) -> list[str]:
    """The problems that remain once a controller has had time to make the Secrets."""
    for _ in polling(seconds):
        if not (missing := missing_secrets(cluster, plan)):
            break
    return [problem for _, problem in missing]


def _has_namespace(cluster: Cluster, namespace: str) -> bool:
    try:
        found = cluster.read(f"/api/v1/namespaces/{namespace}")
    except ApiError:
        return True  # Someone confined to a namespace may not be allowed to read the Namespace itself.
    if found and "deletionTimestamp" in found["metadata"]:
        raise WorldstackError(f'Namespace "{namespace}" is being deleted. Wait until it has gone.')
    return bool(found)


def _unknown_kinds(cluster: Cluster, objects: Iterable[Manifest]) -> list[str]:
    problems = []
    for manifest in {(each["apiVersion"], each["kind"]): each for each in objects}.values():
        try:
            cluster.path(manifest)
        except UnknownKindError as error:
            problems.append(f"{key_of(manifest)}: {error}")
    return problems


def _refusals(cluster: Cluster, plan: Plan) -> list[str]:
    """Dry-run what the provider would not: it skips what matches its state, ignores a 403, and drops typos."""
    rules, forbidden = plan.sources.settings, list[str]()
    live = cluster.get_all(plan.objects, on_forbidden=forbidden.append)
    samples = {key_of(each) for each in {each["kind"]: each for each in plan.objects}.values()}
    patched = [patch.target for patch in rules.patches]

    def refusal(manifest: Manifest) -> str | None:
        found = live.get(key := key_of(manifest))
        if found and is_substitute(found):
            return None
        is_custom = EXTRA_LABEL in manifest["metadata"]["labels"] or is_selected(manifest, patched)
        try:
            if found:
                require_ours(manifest, found)
            if key in samples or is_custom or (found and managers.has_other_writers(found)):
                dry_run(cluster, manifest, found, client_side=is_selected(manifest, rules.client_side))
        except ApiError as error:
            if error.status == 403:
                forbidden.append(str(error))
            # A 404 is the namespace that this run will make. Pulumi may do an invalid update by replacing.
            elif error.status != 404 and not (error.status == 422 and found):
                return f"{key}: {error}"
        except WorldstackError as error:
            return str(error)
        return None

    problems = list(filter(None, in_parallel(refusal, plan.objects)))
    if forbidden:
        could_not_check(f"for conflicts, as the cluster forbids it: {min(forbidden)}")
    return problems


def _claimed_urls(cluster: Cluster, plan: Plan) -> Iterator[str]:
    """A router serves the first of two equal routes and says nothing, so every player would reach one stack."""
    ours = {claim for manifest in plan.objects for claim in _claims(manifest)}
    around_ours = _with_prefixes(ours)
    for route in _all_routes(cluster) if ours else ():
        metadata, theirs = route["metadata"], set(_claims(route))
        shared = theirs & around_ours or ours & _with_prefixes(theirs)
        if metadata.get("labels", {}).get(OWNER_LABEL) != plan.owner and shared:
            yield (
                f"{''.join(min(shared))} is already served by {route['kind']} "
                f"{metadata['namespace']}/{metadata['name']}. "
                "Give this stack another host, or put {stack} in the tier's."
            )
            return


def _with_prefixes(claims: set[tuple[str, str]]) -> set[tuple[str, str]]:
    """A gate's route and an instance's own meet, though one is longer. A route for all of a host meets neither."""
    return claims | {
        (host, path[:end]) for host, path in claims for end, character in enumerate(path) if end and character == "/"
    }


def _all_routes(cluster: Cluster) -> Iterator[Manifest]:
    for kind, api_version in ROUTE_KINDS.items():
        try:
            with suppress(UnknownKindError):
                yield from cluster.find(api_version, kind, None)
        except ApiError as error:
            could_not_check(f"that no other stack has these URLs: {error}")


def _claims(route: Manifest) -> Iterator[tuple[str, str]]:
    rules = route.get("spec", {}).get("rules", []) if ROUTE_KINDS.get(route["kind"]) == route["apiVersion"] else []
    for rule in rules:
        paths = [each.get("path", "") for each in rule.get("http", {}).get("paths", [])]
        paths += [each.get("path", {}).get("value", "") for each in rule.get("matches", [])]
        for host in route["spec"].get("hostnames") or [rule.get("host", "")]:
            yield from ((host, path.rstrip("/")) for path in paths)
