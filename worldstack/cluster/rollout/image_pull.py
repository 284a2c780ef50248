"""Finding out that an image can be pulled before a running world is stopped for it."""

import json
import threading
from collections import defaultdict

from worldstack.cluster.api.client import Cluster
from worldstack.cluster.rollout.scratch_pods import scratch_pod
from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import Manifest, key_of

_HOW_TO_PULL = ("imagePullSecrets", "serviceAccountName", "nodeSelector", "tolerations", "securityContext")
_TINY = {"cpu": "10m", "memory": "32Mi"}


class PullTrials:
    """Tries each new image once, however many instances are about to use it."""

    def __init__(self) -> None:
        self._failures: dict[str, str | None] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def require_pullable(self, cluster: Cluster, workload: Manifest, live: Manifest) -> None:
        """The kubelet is the judge, since only it has the node's credentials. The pull also shortens the restart."""
        template = workload["spec"]["template"]
        known = {each.get("image") for each in _containers(live["spec"]["template"])}
        new = [each for each in _containers(template) if each.get("image") and each["image"] not in known]
        if not new or not live["status"].get("replicas"):
            return
        trials = [
            {
                "name": each["name"],
                "image": each["image"],
                "command": ["/worldstack-only-pulls-this-image"],  # Fails to start, so none of its code ever runs.
                "resources": {"requests": _TINY, "limits": _TINY},
                **{key: each[key] for key in ("imagePullPolicy", "securityContext") if key in each},
            }
            for each in new
        ]
        spec = {key: template["spec"][key] for key in _HOW_TO_PULL if key in template["spec"]}
        spec |= {"containers": trials, "automountServiceAccountToken": False}
        with self._locks[trial := json.dumps(spec, sort_keys=True)]:
            if trial not in self._failures:
                self._failures[trial] = _failure(cluster, workload["metadata"]["namespace"], template | {"spec": spec})
        if failure := self._failures[trial]:
            raise WorldstackError(f"{key_of(workload)} was left running as it is, because {failure}")


def _containers(template: Manifest) -> list[Manifest]:
    return [*template["spec"].get("initContainers", []), *template["spec"]["containers"]]


def _failure(cluster: Cluster, namespace: str, template: Manifest) -> str | None:
    try:
        with scratch_pod(cluster, namespace, "pull", template, lifetime=900):
            return None
    except WorldstackError as error:
        return str(error)
