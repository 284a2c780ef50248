"""Every form of reference connects, or is refused before anything is touched."""

import json

from support.objects import env
from support.sandbox import eventually
from support.servers import certificate, nats_operator
from worldstack.options.nats import NATS_IMAGE

BORROWED = "create_namespace = false"


def test_a_missing_secret_is_named_before_any_shard_stops(stack):
    stack.up()
    before = stack.pod_uids()
    stack.kubectl("create", "secret", "generic", "nats", "--from-literal=uri=nats://nats.platform:4222")
    stack.configure(
        pins={"nats": {"secret": {"name": "nats", "key": "url"}}}, shards={"game": {"mounts": {"/etc/ca": "db-ca"}}}
    )

    for log in (stack.pulumi("preview", status=None), stack.up(status=None)):
        assert f'Secret "nats" in namespace {stack.namespace} lacks a key' in log
        assert f'Secret "db-ca" in namespace {stack.namespace} does not exist' in log
    assert stack.pod_uids() == before

    stack.kubectl("create", "secret", "generic", "db-ca", "--from-literal=ca.crt=x")
    stack.configure(
        pins={"nats": {"secret": {"name": "nats", "key": "uri"}}}, shards={"game": {"mounts": {"/etc/ca": "db-ca"}}}
    )
    stack.up()
    stack.player().join("ada")


def test_a_changed_pulumi_secret_restarts_its_users_and_replaces_nothing(new_stack, game):
    stack = new_stack(pins={"nats": {"pulumi_secret": "nats"}})
    assert "pulumi config set --secret --path 'worldstack:secrets.nats'" in stack.up(status=None)
    seen = []
    for password in ("first", "second"):
        stack.pulumi(
            "config", "set", "--secret", "--path", "worldstack:secrets.nats", f"nats://me:{password}@nats.platform"
        )
        stack.up()
        seen.append((stack.pod_uids()["game"], stack.get(f"secret/{game}-references")["metadata"]["uid"]))
        stack.player().join(password)
    assert seen[0][0] != seen[1][0]
    assert seen[0][1] == seen[1][1]
    stack.player().expect("first", "second")

    stack.pulumi("config", "set", "--secret", "--path", "worldstack:stack.shards.game.env.TOKEN", "hunter2")
    log = stack.up(status=None)
    assert "would be deployed as plain text" in log
    assert "hunter2" not in log


def test_nats_with_tls_and_credentials_in_a_namespace_that_someone_else_made(new_stack, sandbox, tmp_path):
    stack = new_stack(tier=BORROWED)
    assert "does not exist, and the tier sets create_namespace = false" in stack.up(status=None)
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
    stack.up()
    stack.player().join("ada")
    stack.kubectl("delete", "pod", "--selector=worldstack.dev/instance=game")
    stack.player().expect("ada")

    host = f"tls://secure.{stack.namespace}:4222"
    twin = new_stack("twin", tier=BORROWED, pins={"nats": reference | {"address": host}})
    sandbox.kubectl("create", "namespace", twin.namespace)
    twin.kubectl("create", "secret", "generic", "secure", *files)
    assert "game: already run by" in twin.up(status=None)

    stack.pulumi("destroy", "--yes", "--skip-preview")
    eventually(lambda: [pod["metadata"]["name"] for pod in stack.get("pods")] == ["secure"])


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
    query = ["exec", f"{game}-db-0", "--", "psql", "-U", "postgres", game, "-Atc", "table players"]
    eventually(lambda: lender.kubectl(*query) == "ada|game\n")
    eventually(lambda: "command.join" in lender.kubectl("logs", f"deployment/{game}-otel"))
    assert env(borrower.get(borrower.shard))["DB_DSN"] == f"{game}-references/db"
    assert lender.outputs()["addresses"]["db"] not in log + borrower.pulumi("stack", "export")

    before = lender.pod_uids()
    borrower.pulumi("destroy", "--yes", "--skip-preview")
    assert lender.pod_uids() == before
    assert lender.kubectl(*query) == "ada|game\n"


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
