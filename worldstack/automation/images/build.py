"""Building a game's Go packages into images, for the tier's cluster or its registry."""

import tempfile
from collections.abc import Container, Iterator, Mapping
from pathlib import Path

from worldstack.automation import checkout
from worldstack.automation.images.archive import PackedImage, write_archive
from worldstack.automation.images.compiling import compile_image
from worldstack.automation.programs import run
from worldstack.cluster.api.client import Cluster
from worldstack.errors import WorldstackError, refuse, warn
from worldstack.inputs.built_images import write_built_images
from worldstack.inputs.go.regions import regions_in_code
from worldstack.inputs.go.storage import storage_errors
from worldstack.inputs.project import Project
from worldstack.inputs.request import request_for_tag
from worldstack.inputs.sources import Sources, load_sources
from worldstack.planning.images import fill_image, image_pattern, pushed_pattern, to_build
from worldstack.planning.plan import plan
from worldstack.progress import Report


def buildable(project: Project, stack: str) -> Sources:
    """The sources of a stack whose images are built here, checked before the slow part begins."""
    sources = load_sources(project, stack)
    if not sources.tier.load:
        raise WorldstackError(
            f"Tier {sources.config.tier} has no `load` command. Push its images with `worldstack build {stack} --push`,"
            f" and deploy them with `worldstack up {stack}`."
        )
    plan(sources)
    return sources


def build(project: Project, stack: str, report: Report = print) -> dict[str, str]:
    """Build the stack's images and load them into its cluster, for its next deploy. Returns them by name."""
    return build_images(buildable(project, stack), report)


def build_images(sources: Sources, report: Report, current: Container[str] = ()) -> dict[str, str]:
    """Build and load the images, and note them for the stack's next deploy. Those that are `current` stay as noted."""
    names = {name: image for name, image in sources.built_images.items() if name in current}
    names |= load_images(sources, report, skipped=names)
    if names:
        write_built_images(sources.project, sources.name, names)
    return names


def load_images(sources: Sources, report: Report, skipped: Container[str] = ()) -> dict[str, str]:
    """Each image is tagged by its content, so only the shards whose binary changed restart."""
    packages = checked_packages(
        sources, {name: path for name, path in to_build(sources).items() if name not in skipped}
    )
    if not packages:
        return {}
    assert sources.tier.load
    images = dict(_compile_images(sources, packages, node_architecture(Cluster(sources.tier.context)), report))
    names = {
        name: fill_image(sources, image_pattern(sources, name), name, image.content_hash[:12], [])
        for name, image in images.items()
    }
    report("Loading the images")
    with tempfile.TemporaryDirectory(prefix="worldstack-") as scratch:
        archive = Path(scratch, "images.tar")
        write_archive(archive, ((names[name], images[name]) for name in names))
        run([word.replace("{archive}", str(archive)) for word in sources.tier.load], sources.project.root)
    return names


def push_images(project: Project, stack: str, tag: str | None = None, report: Report = print) -> dict[str, str]:
    """Build every shard and Go service, push each under `tag`, and return them by digest.

    The default is the stack's own tag, whose images are never replaced, or else the checkout's commit.
    """
    from worldstack.automation.images.registry import has_registry, push, require_push_access

    own_tag = None if tag else load_sources(project, stack).config.tag
    chosen = tag or own_tag or checkout.commit_as_tag(project)
    sources = load_sources(project, stack, request_for_tag(chosen))
    plan(sources)
    packages = checked_packages(sources, sources.world.sources)

    problems: list[str] = []
    names = {name: fill_image(sources, pushed_pattern(sources, name), name, chosen, problems) for name in packages}
    problems += [f"{image}: names no registry." for image in names.values() if not has_registry(image)]
    if "@" in chosen:
        problems.append(f'"{chosen}" has a digest in it, and only a tag can be pushed to.')
    if len(set(names.values())) < len(names):
        problems.append("image: needs {shard} in it, or each would replace the last.")
    refuse(f"Tier {sources.config.tier}", problems)

    for destination in names.values():  # A missing login is told before the slow part.
        require_push_access(destination)
    pushed = {}
    for name, image in _compile_images(sources, packages, sources.tier.architecture, report):
        report(f"Pushing {names[name]}")
        pushed[name] = push(names[name], image, may_replace=not own_tag)
    return pushed


def checked_packages(sources: Sources, paths: Mapping[str, str]) -> dict[str, Path]:
    packages = {name: sources.world_file.parent / path for name, path in paths.items()}
    problems = []
    for name, folder in packages.items():
        if not any(folder.glob("*.go")):
            shown = sources.project.shown(folder)
            problems.append(f'{name}: there is no Go package in "{shown}". Correct its path, or give it an image.')
        pattern = pushed_pattern(sources, name) or ""
        if "{tag}" not in pattern:
            problems.append(f'{name}: the image "{pattern}" needs {{tag}} in it, or a new build would not be deployed.')
    refuse(sources.config.world_name, problems)
    refuse(f"Stack {sources.name}", storage_errors(sources, packages))
    if packages:
        _warn_of_other_regions(sources)
    return packages


def _warn_of_other_regions(sources: Sources) -> None:
    named = regions_in_code(sources.world_file.parent)
    if named and sources.tier.region not in named:
        warn(
            f"The game's code names region {' and '.join(named)}, and tier {sources.config.tier} has "
            f"{sources.tier.region}. Commands between shards are dropped unless the two agree: set the tier's region."
        )


def _compile_images(
    sources: Sources, packages: Mapping[str, Path], architecture: str, report: Report
) -> Iterator[tuple[str, PackedImage]]:
    shards = {shard.id for shard in sources.world.shards}
    for name, folder in packages.items():
        report(f"Building {name}")
        yield name, compile_image(folder, "/shard" if name in shards else "/service", architecture)


def node_architecture(cluster: Cluster) -> str:
    found: set[str] = {node["status"]["nodeInfo"]["architecture"] for node in cluster.find("v1", "Node", None)}
    if len(found) != 1:
        raise WorldstackError(
            f"Images are built for one architecture, and the nodes of {cluster.name} have {len(found)}."
        )
    return found.pop()
