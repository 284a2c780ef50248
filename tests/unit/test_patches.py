"""Patches and extra objects, as people and their tools write them."""

import re

import pytest

from support.objects import by_key, container, pod
from worldstack import WorldstackError, WorldstackWarning
from worldstack.planning.explain import explain
from worldstack.planning.export import export_folder

GAME, FILES = "Deployment/arena-game-shard", "Deployment/arena-files-service"
STAGING = {"tier": "staging", "tag": "1"}


@pytest.fixture
def patched(project):
    with (project.root / "world.toml").open("a") as world:
        world.write('[[services]]\nid = "files"\nimage = "files:1"\nvolume = "/data"\nports = [80]\nenv.A = "1"\n')
    return lambda target, **patch: by_key(project.plan(**STAGING, patches=[{"target": target, **patch}]).objects)[
        target
    ]


def in_pod(**spec):
    return {"spec": {"template": {"spec": spec}}}


def in_container(name, **fields):
    return in_pod(containers=[{"name": name, **fields}])


def test_a_second_mount_of_a_volume_leaves_the_first(patched):
    found = patched(FILES, merge=in_container("service", volumeMounts=[{"name": "data", "mountPath": "/logs"}]))
    assert [each["mountPath"] for each in container(found)["volumeMounts"]] == ["/data", "/logs"]


@pytest.mark.parametrize(
    ("port", "ports"),
    [
        ({"port": 9090}, [("api", 8080), ("port-9090", 9090)]),
        ({"port": 8080, "protocol": "UDP"}, [("api", 8080), ("udp-8080", 8080)]),
        ({"port": 8080, "protocol": "TCP", "name": "web"}, [("web", 8080)]),
        ({"name": "api", "port": 80}, [("api", 80)]),
        ({"name": "api", "appProtocol": "http"}, [("api", 8080)]),
    ],
)
def test_ports_merge_by_number_and_protocol_and_then_by_name(patched, port, ports):
    found = patched("Service/arena-game-shard", merge={"spec": {"ports": [port]}})
    assert [(each["name"], each["port"]) for each in found["spec"]["ports"]] == ports


def test_one_of_several_fields_takes_the_place_of_the_others(patched):
    probe, source = {"httpGet": {"port": 8080}}, {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    merge = in_container(
        "shard", readinessProbe=probe, env=[{"name": "LOG_LEVEL", **source}, {"name": "DB_DSN", "value": "x"}]
    )
    merge["spec"]["template"]["spec"]["volumes"] = [{"name": "tmp", "configMap": {"name": "x"}}]
    merge["spec"]["strategy"] = {"type": "Recreate"}
    found = patched(GAME, merge=merge)
    assert container(found)["readinessProbe"].keys() == {"httpGet", "periodSeconds", "failureThreshold"}
    assert {"name": "LOG_LEVEL", **source} in container(found)["env"]
    assert {"name": "DB_DSN", "value": "x"} in container(found)["env"]
    assert {"name": "tmp", "configMap": {"name": "x"}} in pod(found)["volumes"]
    assert found["spec"]["strategy"] == {"type": "Recreate"}


@pytest.mark.parametrize(
    "patch",
    [
        {"remove": ["spec.template.spec.containers[0].resources.limits.cpu"]},
        {"remove": ["/spec/template/spec/containers/0/resources/limits/cpu"]},
        {"remove": ['.spec.template.spec.containers[name="shard"].resources.limits.cpu']},
        {"remove": ["**.limits.cpu"]},
        {"merge": in_container("shard", resources={"limits": {"cpu": None}})},
        {"merge": in_container("shard", resources={"limits": {"$patch": "replace", "memory": "1Gi"}})},
    ],
)
def test_each_way_to_remove_a_field_removes_it(patched, patch):
    assert container(patched(GAME, **patch))["resources"]["limits"] == {"memory": "1Gi"}


@pytest.mark.parametrize(
    "patch",
    [
        {"remove": ['**.ports[containerPort=80,protocol="TCP"]']},
        {"merge": in_container("service", ports=[{"containerPort": 80, "$patch": "delete"}])},
    ],
)
def test_an_item_is_removed_by_its_keys(patched, patch):
    assert container(patched(FILES, **patch))["ports"] == []


@pytest.mark.parametrize(
    "patch",
    [
        {"remove": ["spec.template.spec.containers[1].resources"]},
        {"remove": ["/spec/templat"]},
        {"merge": in_pod(volumes=[{"name": "nothing", "$patch": "delete"}])},
    ],
)
def test_a_removal_that_matches_nothing_says_so(patched, patch):
    with pytest.warns(WorldstackWarning, match="matches nothing"):
        patched(GAME, **patch)


@pytest.mark.parametrize(
    ("patch", "problem"),
    [
        (
            {"merge": in_container("shrad", tty=True)},
            'container "shrad" has no image. Is it one of those that are there? Did you mean "shard"?',
        ),
        (
            {"merge": in_container("shard", env=[{"name": "N", "value": 1}])},
            "env[0].value: 1 is not text. Put it in quotes.",
        ),
        ({"merge": in_pod(containers={"name": "shard"})}, "containers: a table is not a list."),
        ({"merge": {"metadata": "x"}}, 'metadata: "x" is not a table.'),
        ({"remove": ["metadata"]}, "may not change metadata.name"),
    ],
)
def test_a_patch_that_cannot_work_is_refused(patched, patch, problem):
    with pytest.raises(WorldstackError, match=re.escape(problem)):
        patched(GAME, **patch)


@pytest.mark.parametrize(
    "spec", [{"tls": {}}, {"compress": {}}, {"rules": [{}]}, {"rules": []}, {"a": {"b": {"c": []}}, "n": 0, "s": ""}]
)
def test_a_users_empty_values_stay_in_objects_and_in_patches(project, spec):
    thing = {"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": "x"}}
    for config in (
        {"objects": [thing | {"spec": spec}]},
        {"objects": [thing], "patches": [{"target": "Thing/x", "merge": {"spec": spec}}]},
    ):
        assert by_key(project.plan(**STAGING, **config).objects)["Thing/x"]["spec"] == spec


def test_objects_as_other_tools_write_them_are_accepted(project, tmp_path):
    project.write(
        "more.yaml",
        """
---
apiVersion: v1
kind: List
items:
  - apiVersion: gateway.networking.k8s.io/v1
    kind: Gateway
    metadata:
      name: public
      annotations:
      labels:
      creationTimestamp: null
  - {apiVersion: networking.istio.io/v1, kind: Gateway, metadata: {name: public}, spec: {servers: null}}
---
""",
    )
    patches = [
        {"target": "Gateway/public", "merge": {"metadata": {"labels": {"both": "yes"}}}},
        {"target": "Gateway.networking.istio.io/public", "merge": {"spec": {"selector": {"a": "b"}}}},
    ]
    inline = {
        "apiVersion": "v1",
        "kind": "ConfigMapList",
        "items": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}}],
    }
    plan = project.plan(**STAGING, objects=["more.yaml", inline], patches=patches)
    first, second = (each for each in plan.objects if each["kind"] == "Gateway")
    assert (first["metadata"]["labels"]["both"], second["metadata"]["labels"]["both"]) == ("yes", "yes")
    assert ("spec" in first, second["spec"]) == (False, {"selector": {"a": "b"}})
    export_folder(plan, tmp_path / "out")
    assert len(list(tmp_path.glob("out/gateway.*"))) == 2
    assert "ConfigMap/c" in [each.value for each in explain(plan)]
