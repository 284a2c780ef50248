"""Tags, and what the registry has under them."""

from collections.abc import Iterable

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import ApiError, Cluster, UnreachableError, in_parallel
from worldstack.errors import WorldstackError, could_not_check, refuse, warn
from worldstack.history.record import configured_images
from worldstack.inputs.request import GivenTag, request_for_tag
from worldstack.k8s.objects.common import COMPONENT_LABEL, PROJECT_LABEL, Manifest, present
from worldstack.planning.target import Target

_ANY_OTHER_TAG = "_"


def with_tag(target: Target, tag: str | None) -> Target:
    """Put the stack on that tag's images. They go by digest, so an image that has not changed restarts nothing."""
    if tag is None:
        return target
    request_for_tag(tag)  # Refuses text that cannot be a tag.
    following = _images_under(target, tag) - _images_under(target, _ANY_OTHER_TAG)
    if not following:
        warn(f"No image of stack {target.stack} follows the tag: each is pinned, or has no {{tag}} in it.")

    digests = _look_up_all(following)
    advice = f"Push it with `worldstack build {target.stack} --push --tag {tag}`."
    refuse(f"Tag {tag}", [f"{image} does not exist. {advice}" for image, digest in digests.items() if not digest])
    # A protected tier takes the one restart, since a tag can be moved afterwards.
    running = _running_by_tag(target) if digests and not target.sources.tier.protected else {}
    digests = {image: running.get(str(digest), digest) for image, digest in digests.items()}
    given = GivenTag.model_validate(present(tag=tag, instead_of=target.sources.config.tag, digests=digests))
    return target.with_request(given_tag=given)


def warn_of_missing(images: Iterable[str]) -> None:
    for image, digest in _look_up_all(images).items():
        if not digest:
            warn(f"The registry has no {image}. Unless the nodes have it, `up` will stop before any world does.")


def pulled_digest(pod: Manifest) -> str | None:
    """By digest, the image that the node has pulled for a pod's first container."""
    from worldstack.automation.images.registry import with_digest

    container = pod["spec"]["containers"][0]
    for status in pod["status"].get("containerStatuses", []):
        if status["name"] == container["name"] and status.get("imageID"):
            return with_digest(container["image"], status["imageID"].rpartition("@")[2])
    return None


def _running_by_tag(target: Target) -> dict[str, str]:
    """The name under which the stack's pods run each digest, if that is a tag. Another name would restart them."""
    selector = f"{COMPONENT_LABEL} in (shard,service),{PROJECT_LABEL}={target.plan.world.project}"
    try:
        found = Cluster(target.sources.tier.context).find("v1", "Pod", target.plan.namespace, selector)
    except (ApiError, UnreachableError):  # They then restart, as the preview says.
        return {}
    digests_by_name: dict[str, set[str | None]] = {}
    for pod in pods.not_terminating(found):
        digests_by_name.setdefault(pod["spec"]["containers"][0]["image"], set()).add(pulled_digest(pod))
    pulled = {}
    for name, digests in digests_by_name.items():
        if "@" in name or len(digests) > 1:
            continue
        (digest,) = digests
        if digest:
            pulled[name] = digest
    # A node that has yet to pull the tag would get whatever it stands for now.
    in_registry = _look_up_all(pulled)
    return {digest: name for name, digest in pulled.items() if in_registry.get(name) == digest}


def _images_under(target: Target, tag: str) -> set[str]:
    plan = target.with_request(tag=tag).plan
    images = set(configured_images(plan).values())
    if plan.migration_image:
        images.add(plan.migration_image)
    return images


def _look_up_all(images: Iterable[str]) -> dict[str, str | None]:
    """Each image by its digest, or None if it does not exist. An image that could not be asked for is left out."""
    images = sorted(images)
    if not images:
        return {}
    from worldstack.automation.images.registry import has_registry, look_up

    def entry(image: str) -> dict[str, str | None]:
        try:
            return {image: look_up(image)}
        except WorldstackError as error:  # The nodes may have a login that we lack.
            could_not_check(f"that {image} exists. {error}")
            return {}

    found: dict[str, str | None] = {}
    for each in in_parallel(entry, filter(has_registry, images)):
        found |= each
    return found
