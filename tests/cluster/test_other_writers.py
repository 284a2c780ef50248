"""Delivery beside autoscalers, image updaters and people with kubectl, judged by managedFields."""

import shlex

import pytest

from support.objects import by_key, container, env
from support.projects import ONE_SHARD
from worldstack.cluster.api.client import Cluster
from worldstack.k8s.objects.declaration import without_seeds

SHARD = ("f:spec", "f:template", "f:spec", "f:containers", 'k:{"name":"shard"}')
IMAGE, REPLICAS = (*SHARD, "f:image"), ("f:spec", "f:replicas")
SEEDED = {"game": {"seed": ["image"]}}


def managers(stack, key):
    return {entry["manager"] for entry in stack.get(key)["metadata"]["managedFields"] if "subresource" not in entry}


def test_a_conflict_stops_preview_and_up_alike_and_the_printed_command_ends_it(stack):
    stack.up()
    stack.kubectl("set", "env", stack.shard, "--containers=shard", "LOG_LEVEL=debug")
    # The printed command names entries by position, and they are reordered whenever the controller reports progress.
    stack.kubectl("rollout", "status", stack.shard, "--timeout=180s")
    stack.configure(tag="v2")

    for log in (stack.pulumi("preview", status=None), stack.up(status=None), stack.worldstack("diff", status=2)):
        assert f"{stack.shard.capitalize()} was changed by another writer" in log
        assert 'containers[name="shard"].env[name="LOG_LEVEL"].value is owned by "kubectl-set"' in log
        assert "`seed`" in log
    assert env(stack.get(stack.shard))["LOG_LEVEL"] == "debug"
    assert "Unset it" in stack.up(status=None, env={"PULUMI_K8S_ENABLE_PATCH_FORCE": "true"})

    stack.run(*shlex.split(next(line for line in log.splitlines() if line.strip().startswith("kubectl "))))
    stack.up("--refresh")
    assert env(stack.get(stack.shard))["LOG_LEVEL"] == "info"
    assert managers(stack, stack.shard) == {"worldstack"}


def test_what_kubectl_added_stays_kubectls_through_an_update(stack):
    stack.up()
    for tag, variable in (("v2", "HOTFIX"), ("v1", "ANOTHER")):
        stack.kubectl("set", "env", stack.shard, "--containers=shard", f"{variable}=1")
        stack.kubectl("rollout", "restart", stack.shard)
        stack.configure(tag=tag)
        stack.up()

    live = stack.get(stack.shard)
    assert "kubectl.kubernetes.io/restartedAt" in live["spec"]["template"]["metadata"]["annotations"]
    assert managers(stack, stack.shard) == {"worldstack", "kubectl-set", "kubectl-rollout"}
    for variable in ("HOTFIX", "ANOTHER"):
        assert stack.owners(stack.shard, *SHARD, "f:env", f'k:{{"name":"{variable}"}}') == {"kubectl-set"}


def test_a_seeded_image_is_owned_by_no_one_and_then_left_to_its_updater(new_stack):
    stack = new_stack(shards=SEEDED)
    stack.pulumi("up", "--yes")
    assert container(stack.get(stack.shard))["image"] == "test.local/game:v1"
    assert stack.owners(stack.shard, *IMAGE) == set()
    assert managers(stack, stack.shard) == {"worldstack"}

    stack.kubectl("set", "image", stack.shard, "shard=test.local/game:v2")
    assert stack.worldstack("diff") == stack.worldstack("diff", "-p") == ""
    stack.configure(tag="v3", shards={"game": {"seed": ["image"], "env": {"MOTD": "hello"}}})
    assert "test.local/game:v3 has no effect on game" in stack.pulumi("up", "--yes")

    live = stack.get(stack.shard)
    assert (container(live)["image"], env(live)["MOTD"]) == ("test.local/game:v2", "hello")
    assert stack.owners(stack.shard, *IMAGE) == {"kubectl-set"}


def test_handing_over_the_fields_of_live_objects_resets_nothing(stack, game):
    service = '[[services]]\nid = "tool"\nimage = "sandbox.local/busybox:1"\n'
    tool, settings = f"deployment/{game}-tool-service", {"replicas": 2, "grace_period": 0}
    stack.project.write("world.toml", ONE_SHARD.format(project=game) + service)
    stack.configure(services={"tool": settings})
    stack.up()
    before = stack.pod_uids()

    stack.configure(shards=SEEDED, services={"tool": settings | {"seed": ["replicas"]}})
    stack.pulumi("up", "--yes")
    assert stack.pod_uids() == before
    assert (container(stack.get(stack.shard))["image"], stack.get(tool)["spec"]["replicas"]) == (
        "test.local/game:v1",
        2,
    )
    assert stack.owners(tool, *REPLICAS) == stack.owners(stack.shard, *IMAGE) == set()

    stack.kubectl("patch", tool, "--patch", '{"spec": {"replicas": 3}}')
    stack.configure(shards=SEEDED, services={"tool": settings | {"seed": ["replicas"], "labels": {"new": "yes"}}})
    stack.up()
    assert stack.get(tool)["spec"]["replicas"] == 3
    assert stack.owners(tool, *REPLICAS) == {"kubectl-patch"}


@pytest.mark.parametrize("acts_done", [1, 2])
def test_interrupted_seeding_resumes_even_with_a_changed_declaration(new_stack, game, acts_done):

    stack = new_stack(shards={"game": {"seed": ["image"], "env": {"OLD": "1", "MOTD": "old"}}})
    objects = by_key(stack.project.plan().objects)
    cluster, shard = Cluster("sandbox", stack.sandbox.env["KUBECONFIG"]), objects[f"Deployment/{game}-game-shard"]
    cluster.apply(objects[f"Namespace/{stack.namespace}"], "worldstack")
    uid = cluster.create(shard, "worldstack-seed")["metadata"]["uid"]
    if acts_done == 2:
        cluster.apply(without_seeds(shard), "worldstack")

    stack.configure(shards={"game": {"seed": ["image"], "env": {"MOTD": "new"}}})
    stack.up()

    live = stack.get(stack.shard)
    assert (live["metadata"]["uid"], env(live)["MOTD"], env(live).get("OLD")) == (uid, "new", None)
    assert managers(stack, stack.shard) == {"worldstack"}
    assert stack.owners(stack.shard, *IMAGE) == set()


def test_an_object_that_is_not_ours_is_never_taken_over(new_stack, game):
    stack = new_stack(shards=SEEDED)
    stack.sandbox.kubectl("create", "namespace", stack.namespace)
    stack.kubectl("create", "deployment", f"{game}-game-shard", "--image=theirs", "--replicas=0")

    log = stack.up(status=None)

    assert f"Deployment/{game}-game-shard already exists and was not made by worldstack" in log
    assert "set create_namespace = false" in log
    assert managers(stack, stack.shard) == {"kubectl-create"}


def test_an_object_moves_to_client_side_delivery_and_back_without_being_replaced(stack, game):
    stack.up()
    before, pods = stack.get(stack.shard), stack.pod_uids()

    stack.configure(client_side=["Deployment/*"])
    stack.up()
    assert stack.get(stack.shard)["spec"] == before["spec"]
    assert stack.pod_uids() == pods

    stack.configure(client_side=["Deployment/*"], tag="v2")
    stack.up()
    assert stack.owners(stack.shard, *IMAGE) == {"pulumi-kubernetes"}
    assert managers(stack, f"service/{game}-game-shard") == {"worldstack"}

    stack.configure()
    stack.pulumi("up", "--yes")
    assert stack.get(stack.shard)["metadata"]["uid"] == before["metadata"]["uid"]
    assert stack.owners(stack.shard, *IMAGE) == {"worldstack"}
