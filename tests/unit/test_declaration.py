import pytest

from worldstack.field_paths import value_at
from worldstack.k8s.objects.declaration import declare, owner_of, prune
from worldstack.options.delivery import DeliveryRules


def declared(manifest, **rules):
    return declare([{"metadata": {"name": "x"}} | manifest], "owner", DeliveryRules(**rules))[0]


@pytest.mark.parametrize(
    ("value", "pruned"),
    [
        ({"a": None, "b": {}, "c": [], "d": {"e": {"f": []}}}, {}),
        ({"a": 0, "b": False, "c": ""}, {"a": 0, "b": False, "c": ""}),
        ({"volumes": [{"name": "tmp", "emptyDir": {}}]}, {"volumes": [{"name": "tmp", "emptyDir": {}}]}),
        ({"spec": {"podSelector": {}, "egress": [{}], "ingress": []}}, {"spec": {"podSelector": {}, "egress": [{}]}}),
        ({"list": [{"name": "twice", "n": 1}, {"name": "twice", "n": 2}]},) * 2,
    ],
)
def test_empty_values_are_pruned_unless_they_mean_something(value, pruned):
    assert prune(value) == pruned


def test_more_empty_values_can_be_kept():
    manifest = {"apiVersion": "x/v1", "kind": "Thing", "spec": {"on": {}, "off": {}}}
    assert declared(manifest, keep_empty=["spec.on"])["spec"] == {"on": {}}


@pytest.mark.parametrize(
    ("given", "lawful"), [(None, "Never"), ("Always", "OnFailure"), ("OnFailure",) * 2, ("Never",) * 2]
)
@pytest.mark.parametrize("kind", ["Job", "CronJob"])
def test_jobs_get_a_lawful_restart_policy(kind, given, lawful):
    job = {"template": {"spec": {"restartPolicy": given}}}
    spec = job if kind == "Job" else {"jobTemplate": {"spec": job}}
    result = declared({"apiVersion": "batch/v1", "kind": kind, "spec": spec})["spec"]
    assert result.get("jobTemplate", {"spec": result})["spec"]["template"]["spec"]["restartPolicy"] == lawful


def test_a_patch_merges_named_items_replaces_other_lists_and_removes_paths():
    manifest = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"name": "a", "args": ["1"], "tty": True}]}}
    merge = {"spec": {"containers": [{"name": "b"}, {"name": "a", "args": ["2"]}]}}
    patch = {"target": "pod/*", "merge": merge, "remove": ["spec.containers[a].tty"]}
    assert declared(manifest, patches=[patch])["spec"]["containers"] == [{"name": "a", "args": ["2"]}, {"name": "b"}]
    assert value_at(manifest, ("spec", "containers", "a", "tty"))


def test_owners_are_lawful_and_distinct():
    owners = {owner_of(*pair) for pair in [("a", "b"), ("A", "b"), ("a", "b" * 99), ("a", "b" * 98), ("a_", "b")]}
    assert len(owners) == 5
    assert all(len(owner) <= 63 for owner in owners)
