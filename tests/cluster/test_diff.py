"""`worldstack diff`, against what a real API server stores."""

import json

from support.stacks import NEVER_SCHEDULED
from support.waiting import eventually
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.checks.diff import Comparison, compare


def changed_lines(diff):
    return [
        line[0] + line[1:].strip() for line in diff.splitlines() if line[:1] in "+-" and line[:3] not in ("+++", "---")
    ]


def add_admission_rule(sandbox, namespace):
    """Gives each Deployment in the namespace a label and a toleration."""
    api = {"apiVersion": "admissionregistration.k8s.io/v1beta1", "metadata": {"name": namespace}}
    rule = {
        "apiGroups": ["apps"],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["deployments"],
    }
    patch = """[JSONPatch{op: "add", path: "/metadata/labels/cost-centre", value: "games"},
                JSONPatch{op: "add", path: "/spec/template/spec/tolerations/-", value: {"key": "spot"}}]"""
    policy = {
        "matchConstraints": {
            "resourceRules": [rule],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        },
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    }
    sandbox.apply(
        api | {"kind": "MutatingAdmissionPolicy", "spec": policy},
        api | {"kind": "MutatingAdmissionPolicyBinding", "spec": {"policyName": namespace}},
    )


def test_the_diff_shows_what_admission_adds_and_drift_does_not(new_stack):
    resources = {"limits": {"cpu": "1000m", "memory": "1024Mi"}}
    stack = new_stack(shards={"game": {"resources": resources, "tolerations": [{"key": "ours"}]}}, pods=NEVER_SCHEDULED)
    assert "+kind: Deployment" in stack.worldstack("diff", status=1)
    stack.apply(wait=False)
    assert stack.worldstack("diff") == stack.worldstack("diff", "--hash-diff") == ""

    add_admission_rule(stack.sandbox, stack.namespace)
    admitted = eventually(lambda: stack.worldstack("diff", stack.shard, status=1))
    assert changed_lines(admitted) == ["+cost-centre: games", "+- key: spot"]
    assert stack.worldstack("diff", "--drift") == ""

    stack.kubectl("annotate", stack.shard, "touched=yes")
    assert changed_lines(stack.worldstack("diff", "--drift", status=1)) == ["-- key: spot"]
    assert stack.worldstack("diff", "-p") == ""
    stack.configure(ignore_drift=["spec.template.spec.tolerations"])
    assert stack.worldstack("diff", "--drift") == ""


def test_a_diff_narrows_to_an_object_tries_a_tag_and_shows_removals(new_stack, game):
    extra = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "motd"}, "data": {"text": "hello"}}
    stack = new_stack(
        shards={"game": {"pool_size": 2, "node_selector": {"nowhere": "either"}}}, pods=NEVER_SCHEDULED, objects=[extra]
    )
    stack.apply(wait=False)

    for flags in ((), ("--drift",), ("-p",)):
        tried = stack.worldstack("diff", stack.shard, "--tag=v2", *flags, status=1)
        expected = {
            f"{sign}{field}: worldstack.local/test/game:{tag}"
            for sign, tag in (("-", "v1"), ("+", "v2"))
            for field in (["image"] if "-p" in flags else ["image", "value"])
        }
        assert set(changed_lines(tried)) == expected  # The keeper is told the image in a variable.
    assert "Did you mean" in stack.worldstack("diff", stack.shard + "s", status=2)

    stack.configure(shards={}, objects=[])
    for flags in ((), ("--drift",)):
        found = json.loads(stack.worldstack("diff", "--format=json", *flags, status=1))
        assert {each["object"]: each["action"] for each in found} == {
            f"Deployment/{game}-game-shard": "update",
            f"CronJob/{game}-checkpoints": "update",
            "ConfigMap/motd": "remove",
            **{f"{kind}/{game}-game-2-shard": "remove" for kind in ("Deployment", "Service")},
            f"ConfigMap/{game}-gate-services": "update",
            f"ConfigMap/{game}-gate-pools": "update",
        }


def test_no_secret_appears_even_after_an_edit_by_hand(new_stack, game):
    stack = new_stack(pins={"nats": {"pulumi_secret": "nats"}}, stopped=["game"])
    stack.set_secret("nats", "nats://me:hunter2@nats.platform:4222")
    logs = [stack.pulumi("up", "--yes", "--diff")]
    secret = f"secret/{game}-references"
    stored = stack.get(secret)["data"]["nats"]
    assert stack.worldstack("diff") == stack.worldstack("diff", "--drift") == ""

    edited = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": f"{game}-references"},
        "stringData": {"nats": "byhand42"},
    }
    stack.kubectl("apply", "-f-", input=json.dumps(edited))
    logs += [stack.worldstack("diff", status=2), stack.pulumi("preview", "--diff", "--refresh", status=None)]
    drift = stack.worldstack("diff", "--drift", status=1)
    logs.append(drift)
    assert changed_lines(drift) == ["-nats: '*** (live)'", "+nats: '*** (declared)'"]
    stack.configure(pins={})
    logs.append(stack.worldstack("diff", status=1))

    for hidden in ("hunter2", "byhand42", stored, stack.get(secret)["data"]["nats"]):
        assert hidden not in "".join(logs)


def test_what_another_writer_changes_during_a_diff_is_no_difference(new_stack):
    stack = new_stack(stopped=["game"])
    stack.apply()

    class Raced(Cluster):
        def get_all(self, *arguments):
            found = super().get_all(*arguments)
            stack.kubectl("annotate", stack.shard, "written=meanwhile")
            return found

    assert compare(Raced("sandbox", stack.sandbox.env["KUBECONFIG"]), stack.project.plan()) == Comparison([], [])
