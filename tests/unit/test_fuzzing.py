"""No input gives a traceback: each parser that we wrote gives a result or its own error."""

import io
import json
import os
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.snapshots import snapshot
from worldstack import WorldstackError
from worldstack.cluster.api.kubeconfig import read_access
from worldstack.errors import warnings_to
from worldstack.field_paths import children, parse_path, with_value
from worldstack.files import read_toml, read_yaml_documents
from worldstack.history.locations import NatsIdentity
from worldstack.history.record import Record
from worldstack.inputs.project import Project
from worldstack.inputs.sources import sources_of
from worldstack.inputs.stack_file import StackFile
from worldstack.inputs.tiers import parse_tiers
from worldstack.keeper.checkpoints import decisions
from worldstack.keeper.formats.journal import Checkpoint, Journal, KeeperError, Request
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.store.base import describe_file
from worldstack.keeper.store.legacy import with_legacy
from worldstack.keeper.store.nkeys import read_credentials
from worldstack.operations.snapshots.checkpoints import parse_target
from worldstack.options.durations import parse_duration
from worldstack.planning.explain import explain
from worldstack.planning.plan import plan
from worldstack.redaction import redact
from worldstack.world import parse_world
from worldstack.yaml_text import to_yaml

fuzzed = settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    max_examples=int(os.environ.get("EXAMPLES", "100")),
)
PIECES = [
    *"[]{}.,:@/*=-'\"\n #&!?%\\²٣\x00",
    "://",
    "nats",
    "password",
    "name",
    "0",
    "7",
    "1e999",
    "0x",
    "<<",
    "2027-01-01",
    "!!binary ",
    "!!set ",
    "!!timestamp ",
]
texts = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
scalars = st.none() | st.booleans() | st.sampled_from([0, -1, 2**64, 1.5, 1e300]) | texts
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts | st.just("name"), inner, max_size=2),
    max_leaves=3,
)

SECRET = {"secret": {"name": "n", "key": "k"}}
POD = {"spec": {"template": {"spec": {"containers": [{"name": "shard", "env": [{"name": "A", "value": "1"}]}]}}}}
CLAIM = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": {"resources": {"requests": {"storage": "1Gi"}}}}
CONFIG = {
    "tier": "local",
    "tag": "1",
    "host": "a.example",
    "expires": "2027-01-01",
    "stopped": ["game"],
    "foreign_keys": ["tags"],
    "migrations": {"image_of": "scores", "args": ["up"], "env": {"A": "1"}, "timeout": 5},
    "monitoring": {"rules": True, "alerts": {"*": {"labels": {"a": "b"}, "wait": "1m"}}},
    "data_scopes": ["players"],
    "purpose": "a",
    "image_mirror": "m.example",
    "pins": {"nats": "nats://n:4222", "db": "provision", "otel": "o:4317", "auth": "https://a.example"},
    "pods": {"tolerations": [{"key": "a"}], "labels": {"a": "b"}},
    "shards": {
        "game": {"pool_size": 1, "image": "g:{tag}", "env": {"A": SECRET}, "resources": {"limits": {"cpu": "2"}}}
    },
    "backups": {"store": "s3://b", "key": SECRET, "schedule": "0 * * * *", "before": "2026-01-01T00:00:00Z"},
    "network_policies": {"routers": {"cidrs": ["10.0.0.0/8"]}},
    "objects": [
        CLAIM | {"metadata": {"name": "c", "labels": {}, "annotations": {"worldstack.dev/seeded-fields": "spec.x"}}}
    ],
    "patches": [
        {
            "target": "Deployment/*-shard",
            "merge": POD | {"metadata": {"labels": {}}},
            "remove": ["spec.minReadySeconds"],
        },
        {"target": "StatefulSet/*", "merge": {"kind": "StatefulSet", "spec": {"template": {"spec": {}}}}},
        {"target": "Service/*", "merge": {"spec": {"ports": [{"port": 1, "protocol": "UDP"}]}}},
    ],
}


def places(value, path=()):
    for step, child in children(value).items():
        yield (*path, step)
        yield from places(child, (*path, step))


def spoilt(document):
    return st.builds(with_value, st.just(document), st.sampled_from(list(places(document))), values)


def test_a_stack_config_with_any_one_value_wrong(project):
    found = Project.find(project.root)

    def use(document):
        made = plan(sources_of(found, "test", StackFile(document, [])))
        return (
            Record.of(made, nats=NatsIdentity.of(str(made.game.nats_url), "n")).to_output(),
            explain(made),
            to_yaml(made.parts["extras"]),
        )

    @fuzzed
    @given(spoilt(CONFIG))
    def check(document):
        with suppress(WorldstackError):
            assert use(document)

    with warnings_to(str):
        assert use(CONFIG)
        check()


@pytest.mark.parametrize(("name", "parse"), [("stacks/tiers.toml", parse_tiers), ("world.toml", parse_world)])
def test_tiers_and_worlds_with_any_one_value_wrong(project, name, parse):
    project.add_tiers('[new]\nextends = "local"\nunset = ["load"]\nsnapshots = "none"')

    @fuzzed
    @given(spoilt(read_toml(project.root / name)).filter(lambda document: "null" not in json.dumps(document)))
    def check(document):
        with suppress(WorldstackError), warnings_to(str):
            assert parse(document, name)

    check()


@fuzzed
@given(texts)
def test_any_text_in_a_file_or_an_argument(tmp_path, text):
    path = tmp_path / "file"
    path.write_text(f"a: {text}")
    for parse, argument in ((read_yaml_documents, path), (read_toml, path), (parse_target, text)):
        with suppress(WorldstackError):
            found = parse(argument)
            to_yaml([{"found": [str(found), *(found if isinstance(found, list) else [])]}])
    for parse in (parse_path, parse_duration):
        with suppress(ValueError):
            assert parse(text)
    assert NatsIdentity.of(text, "namespace", text) is not None
    assert redact(redact(text)) == redact(text)


KUBECONFIG = {
    "current-context": "c",
    "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
    "clusters": [{"name": "k", "cluster": {"server": "https://127.0.0.1:1", "certificate-authority-data": "eA=="}}],
    "users": [{"name": "u", "user": {"token": "t", "as": "a", "as-groups": ["g"], "as-user-extra": {"k": ["v"]}}}],
}


@fuzzed
@given(spoilt(KUBECONFIG))
def test_a_kubeconfig_with_any_one_value_wrong(document):
    with suppress(WorldstackError):
        assert all(
            isinstance(value, str) for value in read_access(None, json.dumps(document), None, "it").headers().values()
        )


@fuzzed
@given(st.integers(0, 60), st.binary(max_size=12), st.integers(0, 60))
def test_any_bytes_are_described_and_only_whole_ones_are_good(start, junk, end):
    whole = snapshot(300, 1_800_000_000, "a" * 30)
    assert describe_file(io.BytesIO(whole[:start] + junk + whole[end:])).size == len(whole[:start] + junk + whole[end:])
    assert describe_file(io.BytesIO(whole[: min(start, len(whole) - 1)])).state != "good"


JOURNAL = Journal(
    (Checkpoint("boot", 1, 1, 5, 9, file="f"),), Request(Checkpoint("reset", 0)), "v1", layouts={"v1": "project"}
)


@fuzzed
@given(
    spoilt(json.loads(JOURNAL.to_json())),
    st.lists(st.lists(texts | st.just("request"), min_size=6, max_size=8).map(",".join), max_size=2),
)
def test_a_journal_with_any_one_value_wrong_and_any_old_names(document, names):
    with suppress(KeeperError):
        journal = with_legacy(Journal.from_json(json.dumps(document)), names)
        assert decisions.at_boot(journal.pruned(2), Snapshot("good", 7, 7, 9), "v2", "g", 9)[0].files is not None


@fuzzed
@given(st.binary(max_size=20) | st.just(b"eyJa.b.c\nSU" + b"A" * 56))
def test_any_bytes_as_nats_credentials(tmp_path, content):
    path = tmp_path / "user.creds"
    path.write_bytes(content)
    with suppress(KeeperError):
        assert len(read_credentials(path)[1]) == 32
