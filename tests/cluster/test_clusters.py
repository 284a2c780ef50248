"""Which cluster a stack runs against, with what rights, and what that cluster accepts."""

import json

import yaml

from support.sandbox import eventually


def kubeconfig_with(stack, tmp_path, token):
    config = yaml.safe_load((stack.sandbox.folder / "kubeconfig").read_text())
    config["clusters"][0]["name"] = config["contexts"][0]["context"]["cluster"] = "renamed"
    config["clusters"][0]["cluster"]["server"] += "/"
    config["users"][0]["user"]["token"] = token
    (path := tmp_path / "moved").write_text(json.dumps(config))
    return {"KUBECONFIG": str(path)}


def token_for(stack, role, *scope):
    stack.kubectl("create", "serviceaccount", role)
    stack.kubectl("create", *scope, f"--clusterrole={role}", f"--serviceaccount={stack.namespace}:{role}")
    return stack.kubectl("create", "token", role).strip()


def test_a_moved_and_rotated_kubeconfig_replaces_nothing(stack, tmp_path):
    stack.up()
    token = token_for(stack, "cluster-admin", "clusterrolebinding", stack.namespace)
    stack.up("--expect-no-changes", env=kubeconfig_with(stack, tmp_path, token=token))
    assert str(stack.sandbox.folder) not in stack.pulumi("stack", "export")

    assert 'no usable context "sandbox"' in stack.up(status=None, env={"KUBECONFIG": str(tmp_path / "none")})


def test_a_read_only_preview_says_what_it_could_not_check(stack, tmp_path):
    stack.up()
    reader = kubeconfig_with(stack, tmp_path, token=token_for(stack, "view", "clusterrolebinding", stack.namespace))
    stack.configure(tag="v2")
    log = stack.pulumi("preview", env=reader)
    assert "Could not check for conflicts" in log
    assert "1 to update" in log


def test_someone_confined_to_a_namespace_can_deploy_into_it(new_stack, tmp_path):
    stack = new_stack(
        tier='create_namespace = false\nrouting = { kind = "ingress", host = "{instance}.{project}.test" }'
    )
    stack.sandbox.kubectl("create", "namespace", stack.namespace)
    confined = kubeconfig_with(stack, tmp_path, token=token_for(stack, "admin", "rolebinding", "admin"))
    assert "Could not check that no other stack has these URLs" in stack.up(env=confined)
    assert stack.worldstack("diff", env=confined) == ""
    assert list(stack.outputs()["cluster"]) == [f"namespace {stack.namespace}"]


def test_patches_extra_objects_and_placement_are_delivered_and_a_typo_is_refused(stack, game):
    restricted = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    sidecar = {"name": "proxy", "image": "sandbox.local/busybox:1", "securityContext": restricted}
    pod = {
        "containers": [sidecar | {"command": ["true"]}],
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    objects = [
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}, "spec": {"template": {"spec": pod}}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "game"}},
    ]
    config = {
        "objects": objects,
        "pods": {"service_account": "game", "labels": {"team": "play"}, "node_selector": {"kubernetes.io/os": "linux"}},
        "network_policies": {"routers": {"namespaces": ["traefik"], "cidrs": ["10.200.0.0/24"]}},
        "shards": {"game": {"grace_period": 3}},
    }

    def with_sidecar(container):
        merge = {"spec": {"template": {"spec": {"containers": [container]}}}}
        stack.configure(**config, patches=[{"target": "Deployment/*-shard", "merge": merge}])

    with_sidecar(sidecar | {"comand": ["x"]})
    assert "comand: field not declared in schema" in stack.pulumi("preview", status=None)

    with_sidecar(sidecar)
    stack.up()
    spec = stack.pods()["game"]["spec"]
    assert ([each["name"] for each in spec["containers"]], spec["serviceAccountName"]) == (["shard", "proxy"], "game")
    assert stack.get("networkpolicy", f"{game}-shards")["spec"]["ingress"][0] == {"from": [{"podSelector": {}}]}
    eventually(lambda: stack.get("job/migrate")["status"].get("succeeded"))
    assert stack.worldstack("diff") == stack.worldstack("diff", "--drift") == ""

    unknown = {"apiVersion": "external-secrets.io/v1", "kind": "ExternalSecret", "metadata": {"name": "db"}}
    stack.configure(objects=[unknown])
    assert "has no kind ExternalSecret in external-secrets.io/v1" in stack.up(status=None)
