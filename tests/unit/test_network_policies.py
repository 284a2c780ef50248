"""Each needed and each forbidden connection, against the rendered policies. The sandbox enforces none."""

from ipaddress import ip_address, ip_network

import pytest

from worldstack.field_paths import value_at
from worldstack.k8s.objects.pods import pod_spec_path

HERE = "arena-test"
POLICIES = {"routers": {"namespaces": ["traefik"], "cidrs": ["35.191.0.0/16"]}, "borrowers": {"namespaces": ["pr-1"]}}
OUTSIDERS = {"router": "traefik", "borrower": "pr-1", "stranger": "other"}
ADDRESSES = {"load balancer": "35.191.0.9", "internet": "203.0.113.9"}
PORTS = (4222, 4317, 4318, 5432, 6222, 8079, 8080, 8081, 8222, 9100, 13133)


def selects(selector, labels):
    assert selector.keys() <= {"matchLabels"}
    return selector.get("matchLabels", {}).items() <= labels.items()


def admits(peer, namespace, labels, address):
    if "ipBlock" in peer:
        return ip_address(address) in ip_network(peer["ipBlock"]["cidr"])
    own_name = {"kubernetes.io/metadata.name": namespace}
    is_in_namespace = selects(peer["namespaceSelector"], own_name) if "namespaceSelector" in peer else namespace == HERE
    return bool(namespace) and is_in_namespace and selects(peer.get("podSelector", {}), labels)


def is_allowed(objects, source, target, port):
    policies = [each["spec"] for each in objects if each["kind"] == "NetworkPolicy"]
    assert all(each["policyTypes"] == ["Ingress"] for each in policies)
    policies = [each for each in policies if selects(each["podSelector"], target)]
    return not policies or any(
        (not rule.get("from") or any(admits(peer, *source) for peer in rule["from"]))
        and (not rule.get("ports") or any(each["port"] == port for each in rule["ports"]))
        for policy in policies
        for rule in policy["ingress"]
    )


@pytest.fixture(params=[True, False], ids=["gate", "no gate"])
def stack(request, project):
    """Its objects, and the labels of each workload's pods."""
    objects = project.plan(tier="local", network_policies=POLICIES, gate=request.param).objects
    templates = {
        each["metadata"]["name"]: value_at(each, pod_spec_path(each)[:-1])
        for each in objects
        if each["kind"] in ("Deployment", "StatefulSet", "CronJob")
    }
    return objects, {name: each["metadata"]["labels"] for name, each in templates.items()}


def test_the_stacks_own_pods_reach_each_other(stack):
    objects, pods = stack
    assert len(pods) > 9
    for source in pods.values():
        assert all(
            is_allowed(objects, (HERE, source, "10.0.0.1"), target, port) for target in pods.values() for port in PORTS
        )


def test_from_outside_only_routers_reach_the_game_and_only_borrowers_the_helpers(stack):
    objects, pods = stack
    listening = {name: labels for name, labels in pods.items() if "backup" not in name and "checkpoints" not in name}
    # An outsider may give its pod any labels, so it takes a shard's.
    sources = {name: (namespace, pods["arena-game-shard"], "10.0.0.1") for name, namespace in OUTSIDERS.items()}
    sources |= {name: ("", {}, address) for name, address in ADDRESSES.items()}
    allowed = {
        (who, name, port)
        for who, source in sources.items()
        for name, target in listening.items()
        for port in PORTS
        if is_allowed(objects, source, target, port)
    }
    game = [name for name in pods if name.endswith(("-shard", "-gate"))]
    assert allowed == {
        *((who, name, 8080) for who in ("router", "load balancer") for name in game),
        *(("borrower", f"arena-{name}", port) for name, port in (("nats", 4222), ("db", 5432), ("otel", 4317))),
    }
