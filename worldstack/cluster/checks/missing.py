"""What a stack has lost from the cluster, and the volumes that it has left behind there."""

from collections.abc import Iterable
from contextlib import suppress

from worldstack.cluster.api.client import ApiError, Cluster, UnknownKindError
from worldstack.cluster.api.waiting import SETTLE_SECONDS, polling
from worldstack.errors import WorldstackError
from worldstack.k8s.helpers.common import NO_CLASS
from worldstack.k8s.objects.common import Manifest, key_of
from worldstack.k8s.objects.declaration import MANAGER

_CLAIM = "PersistentVolumeClaim"


def is_substitute(live: Manifest) -> bool:
    """Whether a StatefulSet made this claim, in place of ours."""
    return bool(live["kind"] == _CLAIM and live["spec"].get("storageClassName") == NO_CLASS)


def missing_objects(cluster: Cluster, objects: Iterable[Manifest]) -> list[Manifest]:
    """Of a kind that may not be read, none is taken to be missing."""
    kinds: dict[tuple[str, str], list[Manifest]] = {}
    for each in objects:
        kinds.setdefault((each["apiVersion"], each["kind"]), []).append(each)
    missing: list[Manifest] = []
    for group in kinds.values():
        with suppress(ApiError, UnknownKindError):
            live = cluster.get_all(group)
            missing += (each for each in group if key_of(each) not in live or is_substitute(live[key_of(each)]))
    return missing


def lost_claims(cluster: Cluster, objects: Iterable[Manifest]) -> list[Manifest]:
    claims = [each for each in objects if each["kind"] == _CLAIM]
    live = cluster.get_all(claims, on_forbidden=str)
    return [each for each in claims if key_of(each) in live and is_substitute(live[key_of(each)])]


def replace_substitute(cluster: Cluster, claim: Manifest) -> None:
    """The StatefulSet makes another as soon as one has gone, so this may take a few tries."""
    for _ in polling(SETTLE_SECONDS):
        if (live := cluster.get(claim)) and not is_substitute(live):
            return
        with suppress(ApiError):
            if live:
                cluster.merge(
                    live, {"metadata": {"finalizers": None, "resourceVersion": live["metadata"]["resourceVersion"]}}
                )
                cluster.request("DELETE", cluster.path(live), {"preconditions": {"uid": live["metadata"]["uid"]}})
            cluster.apply(claim, MANAGER)
    raise WorldstackError(f"{key_of(claim)} could not be made again. Run this once more.")


def retained_volumes(cluster: Cluster, namespace: str) -> list[str]:
    """A warning for each volume whose claim in that namespace has gone, and that the cluster keeps."""
    try:
        claims = {
            each["metadata"]["uid"]
            for each in cluster.find("v1", _CLAIM, namespace)
            if "deletionTimestamp" not in each["metadata"]
        }
        volumes = cluster.find("v1", "PersistentVolume", None)
    except ApiError:  # Someone confined to a namespace could do nothing about them.
        return []
    return [
        f"PersistentVolume {each['metadata']['name']} is retained, with the data that claim {claim['name']} had. "
        "Nothing uses it, and it is yours to delete."
        for each in volumes
        if (claim := each["spec"].get("claimRef", {})).get("namespace") == namespace
        and claim.get("uid") not in claims
        and each["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    ]
