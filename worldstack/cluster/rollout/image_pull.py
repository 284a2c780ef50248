"""Finding out that an image can be pulled before a running world is stopped for it."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterable

from worldstack.cluster.api.client import Cluster
from worldstack.cluster.rollout.scratch_pods import scratch_pod
from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import Manifest, key_of, may_sleep

_POD_FIELDS = ("imagePullSecrets", "serviceAccountName", "nodeSelector", "tolerations", "securityContext")
_CONTAINER_FIELDS = ("name", "image", "imagePullPolicy", "securityContext")
_RESOURCES = {"cpu": "10m", "memory": "32Mi"}
_LIFETIME_SECONDS = 900


class PullTrials:
    """Tries each new image once, however many instances are about to use it."""

    def __init__(self) -> None:
        self._failures: dict[str, str | None] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def require_pullable(self, cluster: Cluster, workload: Manifest, live: Manifest) -> None:
        """Have a kubelet pull the new images, since only it has the node's credentials.

        The pull also shortens the restart.
        """
        template = workload["spec"]["template"]
        live_images = {each.get("image") for each in _containers(live["spec"]["template"])}
        new = [each for each in _containers(template) if each.get("image") and each["image"] not in live_images]
        if not new or not (live["status"].get("replicas") or may_sleep(workload)):
            return
        spec = _trial_spec(template["spec"], new)
        trial = json.dumps(spec, sort_keys=True)
        with self._locks[trial]:
            if trial not in self._failures:
                self._failures[trial] = _try_pull(cluster, workload["metadata"]["namespace"], template | {"spec": spec})
        if failure := self._failures[trial]:
            raise WorldstackError(f"{key_of(workload)} was left running as it is, because {failure}")


def _trial_spec(pod_spec: Manifest, containers: list[Manifest]) -> Manifest:
    """Build a pod that pulls these containers' images in the same way as the real one."""
    return {
        **_only(_POD_FIELDS, pod_spec),
        "automountServiceAccountToken": False,
        "containers": [
            {
                **_only(_CONTAINER_FIELDS, container),
                # There is no such program, so none of the image's code ever runs.
                "command": ["/worldstack-only-pulls-this-image"],
                "resources": {"requests": _RESOURCES, "limits": _RESOURCES},
            }
            for container in containers
        ],
    }


def _only(names: Iterable[str], fields: Manifest) -> Manifest:
    return {name: fields[name] for name in names if name in fields}


def _containers(template: Manifest) -> list[Manifest]:
    return [*template["spec"].get("initContainers", []), *template["spec"]["containers"]]


def _try_pull(cluster: Cluster, namespace: str, template: Manifest) -> str | None:
    """Returns why it failed, if it did."""
    try:
        with scratch_pod(cluster, namespace, "pull", template, _LIFETIME_SECONDS):
            return None
    except WorldstackError as error:
        return str(error)
