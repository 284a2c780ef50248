"""Every form of reference connects."""

import json

import pytest

from support.faults import (
    delete_pod,
)
from support.objects import env
from support.servers import certificate, nats_operator
from support.waiting import eventually
from worldstack.options.nats import NATS_IMAGE


def test_a_changed_pulumi_secret_restarts_its_users_and_replaces_nothing(new_stack, game):
    stack = new_stack(pins={"nats": {"pulumi_secret": "nats"}}, stopped=["game"])

    def deploy(password):
        stack.set_secret("nats", f"nats://me:{password}@nats.platform")
        stack.up()
        assert password in stack.secret(f"{game}-references", "nats")
        return stack.get(stack.shard), stack.get(f"secret/{game}-references")

    old_shard, old_secret = deploy("first")
    new_shard, new_secret = deploy("second")

    assert new_shard["spec"]["template"] != old_shard["spec"]["template"]
    assert new_shard["metadata"]["uid"] == old_shard["metadata"]["uid"]
    assert new_secret["metadata"]["uid"] == old_secret["metadata"]["uid"]


def test_nats_takes_tls_and_credentials_and_a_twin_with_the_same_account_is_refused(new_stack, sandbox, tmp_path):
    stack = new_stack(tier="create_namespace = false")
    sandbox.kubectl("create", "namespace", stack.namespace)

    certificate(tmp_path, "DNS:secure")
    config = {"jetstream": {"store_dir": "/data"}, "tls": {"cert_file": "/conf/tls.crt", "key_file": "/conf/tls.key"}}
    (tmp_path / "nats.conf").write_text(json.dumps(nats_operator(tmp_path) | config))
    files = [f"--from-file={tmp_path / name}" for name in ("nats.conf", "tls.crt", "tls.key", "user.creds")]
    stack.kubectl("create", "secret", "generic", "secure", *files)
    server = {
        "name": "nats",
        "image": NATS_IMAGE,
        "command": ["nats-server", "--config=/conf/nats.conf"],
        "volumeMounts": [{"name": "conf", "mountPath": "/conf"}],
        "readinessProbe": {"tcpSocket": {"port": 4222}, "periodSeconds": 1},
    }
    spec = {"containers": [server], "volumes": [{"name": "conf", "secret": {"secretName": "secure"}}]}
    eventually(
        lambda: stack.kubectl("run", "secure", f"--image={NATS_IMAGE}", "--overrides", json.dumps({"spec": spec}))
    )
    stack.kubectl("expose", "pod/secure", "--port=4222")
    stack.kubectl("wait", "--for=condition=Ready", "pod/secure", "--timeout=120s")

    reference = {
        "address": "tls://secure:4222",
        "credentials": {"name": "secure", "key": "user.creds"},
        "ca": {"name": "secure", "key": "tls.crt"},
    }
    stack.configure(pins={"nats": reference})
    stack.apply()
    stack.player().join("ada")
    delete_pod(stack)
    stack.player().expect("ada")

    host = f"tls://secure.{stack.namespace}:4222"
    twin = new_stack("twin", tier="create_namespace = false", pins={"nats": reference | {"address": host}})
    sandbox.kubectl("create", "namespace", twin.namespace)
    twin.kubectl("create", "secret", "generic", "secure", *files)
    assert "game: already run by" in twin.up(status=None)


@pytest.mark.long
@pytest.mark.before_release
def test_a_stack_borrows_anothers_database_and_collector_and_spares_them_when_destroyed(new_stack, game):
    lender = new_stack("lender", pins={"db": "provision", "otel": "provision"})
    pins = {"db": {"stack": "lender"}, "otel": {"stack": "lender"}}
    borrower = new_stack("borrower", pins=pins | {"nats": {"stack": "lender"}})
    lender.init()
    assert "it has never been deployed with success" in borrower.up(status=None)
    lender.up()
    assert "their snapshots would overwrite each other" in borrower.up(status=None)

    borrower.configure(pins=pins | {"nats": "provision"})
    log = borrower.up()
    borrower.player().join("ada")
    eventually(lambda: lender.psql("table players") == "ada|game\n")
    eventually(lambda: "command.join" in lender.kubectl("logs", f"deployment/{game}-otel"))
    assert env(borrower.get(borrower.shard))["DB_DSN"] == f"{game}-references/db"
    assert lender.outputs()["addresses"]["db"] not in log + borrower.pulumi("stack", "export")

    before = lender.pod_uids()
    borrower.pulumi("destroy", "--yes", "--skip-preview")
    assert lender.pod_uids() == before
    assert lender.psql("table players") == "ada|game\n"


@pytest.mark.before_release
def test_the_collector_exports_to_another(new_stack, game):
    upstream = new_stack("upstream", pins={"otel": "provision"}, stopped=["game"])
    upstream.apply()
    exporting = {
        "export_to": f"http://{game}-otel.{upstream.namespace}:4317",
        "export_headers": {"x-key": "${not} $expanded"},
    }
    stack = new_stack(pins={"otel": "provision", "nats": "provision"}, provisioned={"otel": exporting})
    stack.apply()
    stack.player().join("ada")
    eventually(lambda: "command.join" in upstream.kubectl("logs", f"deployment/{game}-otel"))
