"""A real Prometheus in the sandbox's network, which does with a game's objects what the Operator would."""

import json
from contextlib import contextmanager

from support.processes import in_background
from support.sandbox import free_ports
from support.waiting import eventually


def rules_of(objects):
    return next(each["spec"] for each in objects if each["kind"] == "PrometheusRule")


@contextmanager
def prometheus(sandbox, folder, objects):
    """Gives a function from a query to its samples."""
    monitor = next(each for each in objects if each["kind"] == "PodMonitor")
    (port,) = free_ports(1)
    labels = ",".join(map("=".join, monitor["spec"]["selector"]["matchLabels"].items()))
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    targets = folder / "targets.json"
    settings = {
        "global": {"scrape_interval": "4s", "evaluation_interval": "1s"},
        "rule_files": ["rules.json"],
        "scrape_configs": [{"job_name": "game", "file_sd_configs": [{"files": [targets.name]}]}],
    }

    def discover():
        """Debian's Prometheus is built without Kubernetes."""
        addresses = [
            f"{pod['status']['podIP']}:{each['containerPort']}"
            for pod in sandbox.cluster.find("v1", "Pod", monitor["metadata"]["namespace"], labels)
            for container in pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
            for each in container.get("ports", [])
            if each.get("name") == endpoint["port"] and "podIP" in pod["status"]
        ]
        draft = folder / "draft"
        draft.write_text(json.dumps([{"targets": addresses}]))
        draft.replace(targets)

    folder.mkdir()
    (folder / "prometheus.json").write_text(json.dumps(settings))
    (folder / "rules.json").write_text(json.dumps(rules_of(objects)))
    flags = [
        f"--config.file={folder}/prometheus.json",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]

    def curl(path, *options):
        return sandbox.run(*sandbox.inside, "curl", "-s", "--noproxy", "*", *options, f"http://127.0.0.1:{port}/{path}")

    def query(text):
        discover()
        reply = json.loads(curl("api/v1/query", "--data-urlencode", f"query={text}"))
        assert reply["status"] == "success", (text, reply)
        return [(each["metric"], float(each["value"][1])) for each in reply["data"]["result"]]

    with in_background([*sandbox.inside, "prometheus", *flags], env=sandbox.env):
        eventually(lambda: curl("-/ready", "--fail"))  # Its port opens first, and answers 503.
        eventually(lambda: query("up"))
        yield query
