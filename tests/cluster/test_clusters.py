"""Which cluster a stack runs against, with what rights, and what that cluster accepts."""

import json

import pytest
import yaml

from support import RELEASE_0_2_0
from support.releases import as_released
from support.waiting import eventually


@pytest.fixture(scope="module")
def deployed(shared_game):
    stack = shared_game.new_stack(stopped=["game"])
    stack.up()
    return stack


def kubeconfig_with(stack, tmp_path, token):
    config = yaml.safe_load((stack.sandbox.folder / "kubeconfig").read_text())
    config["clusters"][0]["name"] = config["contexts"][0]["context"]["cluster"] = "renamed"
    config["clusters"][0]["cluster"]["server"] += "/"
    config["users"][0]["user"]["token"] = token
    path = tmp_path / "moved"
    path.write_text(json.dumps(config))
    return {"KUBECONFIG": str(path)}


def token_for(stack, role, *scope):
    stack.kubectl("create", "serviceaccount", role)
    stack.kubectl("create", *scope, f"--clusterrole={role}", f"--serviceaccount={stack.namespace}:{role}")
    return stack.kubectl("create", "token", role).strip()


def test_a_moved_and_rotated_kubeconfig_replaces_nothing(deployed, tmp_path):
    deployed.configure()
    token = token_for(deployed, "cluster-admin", "clusterrolebinding", f"{deployed.namespace}-admin")
    deployed.up("--expect-no-changes", env=kubeconfig_with(deployed, tmp_path, token))
    assert str(deployed.sandbox.folder) not in deployed.pulumi("stack", "export")

    assert 'no usable context "sandbox"' in deployed.up(status=None, env={"KUBECONFIG": str(tmp_path / "none")})


def test_a_read_only_preview_says_what_it_could_not_check(deployed, tmp_path):
    token = token_for(deployed, "view", "clusterrolebinding", f"{deployed.namespace}-view")
    deployed.configure(tag="v2")
    viewer = kubeconfig_with(deployed, tmp_path, token)
    log = deployed.pulumi("preview", env=viewer)
    assert "Could not check for conflicts" in log
    assert "1 to update" in log

    comment = deployed.worldstack("diff", "--drift", "--format=markdown", status=1, env=viewer)
    assert "image worldstack.local/test/game:v1 -> worldstack.local/test/game:v2" in comment


def test_someone_confined_to_a_namespace_can_deploy_into_it_once_it_is_there(new_stack, tmp_path):
    routing = 'routing = { kind = "ingress", host = "{instance}.{project}.test" }'
    stack = new_stack(tier=f"create_namespace = false\n{routing}", stopped=["game"])
    assert "does not exist, and the tier sets create_namespace = false" in stack.up(status=None)

    stack.sandbox.kubectl("create", "namespace", stack.namespace)
    confined = kubeconfig_with(stack, tmp_path, token=token_for(stack, "admin", "rolebinding", "admin"))
    assert "Could not check that no other stack has these URLs" in stack.up(env=confined)
    assert stack.worldstack("diff", env=confined) == ""
    assert list(stack.outputs()["cluster"]) == [f"namespace {stack.namespace}"]

    stack.pulumi("destroy", "--yes", "--skip-preview", env=confined)
    eventually(lambda: not stack.get("deployments"))
    assert stack.get("serviceaccount/admin")


def test_patches_extra_objects_and_placement_are_delivered(new_stack, game):
    restricted = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    sidecar = {"name": "proxy", "image": "worldstack.local/sandbox/busybox:1", "securityContext": restricted}
    pod = {
        "containers": [sidecar | {"command": ["true"]}],
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    objects = [
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}, "spec": {"template": {"spec": pod}}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "game"}},
    ]
    stack = new_stack(
        objects=objects,
        patches=[
            {"target": "Deployment/*-shard", "merge": {"spec": {"template": {"spec": {"containers": [sidecar]}}}}}
        ],
        pods={"service_account": "game", "labels": {"team": "play"}, "node_selector": {"kubernetes.io/os": "linux"}},
        network_policies={"routers": {"namespaces": ["traefik"], "cidrs": ["10.200.0.0/24"]}},
        stopped=["game"],
    )
    stack.up()

    spec = stack.get(stack.shard)["spec"]["template"]["spec"]
    assert [each["name"] for each in spec["containers"]] == ["shard", "proxy"]
    assert spec["serviceAccountName"] == "game"
    assert stack.get("networkpolicy", f"{game}-shards")["spec"]["ingress"][0] == {"from": [{"podSelector": {}}]}
    eventually(lambda: stack.get("job/migrate")["status"].get("succeeded"))
    assert stack.worldstack("diff") == stack.worldstack("diff", "--drift") == ""


def test_pods_lose_a_service_account_that_is_taken_out_of_the_config(new_stack):
    def accounts():
        shard = stack.get(stack.shard)["spec"]
        job = stack.get("cronjob", f"{stack.game}-checkpoints")["spec"]["jobTemplate"]["spec"]
        return {each["template"]["spec"].get("serviceAccountName") for each in (shard, job)}

    stack = new_stack(pods={"service_account": "game"}, stopped=["game"], gate=False)
    stack.up()
    assert accounts() == {"game"}
    stack.configure(pods={})
    stack.up()
    assert accounts() == {None}
    assert stack.worldstack("diff") == stack.worldstack("diff", "--drift") == ""


@pytest.mark.before_release
def test_a_cluster_scoped_object_that_was_declared_with_a_namespace_is_kept_without_one(
    new_stack, sandbox, game, tmp_path
):
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": game}}
    stack = new_stack(objects=[role], stopped=["game"])
    stack.up(env=as_released(sandbox, RELEASE_0_2_0, tmp_path / "release"))
    before = stack.get("clusterrole", game)["metadata"]["uid"]

    stack.up()
    assert stack.get("clusterrole", game)["metadata"]["uid"] == before
    assert stack.worldstack("diff") == stack.worldstack("diff", "--drift") == ""

    stack.configure(objects=[])
    assert f"--- live/ClusterRole/{game}" in stack.worldstack("diff", status=1)
    stack.up()
    assert game not in sandbox.kubectl("get", "clusterroles")
