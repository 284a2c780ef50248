"""Building a game's Go packages into images, and loading them into the tier's cluster."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import certifi

from worldstack.automation.archive import PackedImage, pack, write_archive
from worldstack.cluster.client import Cluster
from worldstack.errors import WorldstackError, refuse
from worldstack.inputs.project import Project
from worldstack.inputs.sources import Sources, load_sources, write_built_images
from worldstack.k8s.pods import NOBODY
from worldstack.planning.images import fill_image, image_pattern, to_build
from worldstack.planning.plan import plan


def buildable(project: Project, stack: str) -> Sources:
    """The sources of a stack whose images are built here, checked before the slow part begins."""
    sources = load_sources(project, stack)
    if not sources.tier.load:
        raise WorldstackError(
            f"Tier {sources.config.tier} has no `load` command, so its images are not built here. "
            f"Deploy it with `pulumi up --stack {stack}`."
        )
    plan(sources)
    return sources


def build_images(sources: Sources, report: Callable[[str], object]) -> dict[str, str]:
    """Each image is tagged by its content, so only the shards whose binary changed restart."""
    packages = {name: sources.world_file.parent / path for name, path in to_build(sources).items()}
    if not packages:
        return {}
    assert sources.tier.load
    problems = [
        f'{name}: there is no Go package in "{sources.project.shown(folder)}". Correct its path, or give it an image.'
        for name, folder in packages.items()
        if not any(folder.glob("*.go"))
    ]
    problems += (
        f'{name}: the image "{pattern}" needs {{tag}} in it, or a new build would not be deployed.'
        for name in packages
        if "{tag}" not in (pattern := image_pattern(sources, name) or "")
    )
    refuse(sources.config.world_name, problems)
    architecture = _node_architecture(Cluster(sources.tier.context))
    shards = {shard.id for shard in sources.world.shards}
    names, images = {}, []
    with tempfile.TemporaryDirectory(prefix="worldstack-") as scratch:
        for name, folder in packages.items():
            report(f"Building {name}")
            image = _build(folder, Path(scratch, name), "/shard" if name in shards else "/service", architecture)
            names[name] = fill_image(sources, image_pattern(sources, name), name, image.content_hash[:12], problems)
            images.append((names[name], image))
        report("Loading the images")
        write_archive(archive := Path(scratch, "images.tar"), images)
        _run([word.replace("{archive}", str(archive)) for word in sources.tier.load], sources.project.root)
    write_built_images(sources.project, sources.name, names)
    return names


def _node_architecture(cluster: Cluster) -> str:
    found: set[str] = {node["status"]["nodeInfo"]["architecture"] for node in cluster.find("v1", "Node", None)}
    if len(found) != 1:
        raise WorldstackError(
            f"Images are built for one architecture, and the nodes of {cluster.name} have {len(found)}."
        )
    return found.pop()


def _build(package: Path, binary: Path, entrypoint: str, architecture: str) -> PackedImage:
    # Without the paths, commit and build ID that Go would stamp in, the binary changes only when its code does.
    command = ["go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w -buildid=", "-o", str(binary), "."]
    _run(command, package, GOOS="linux", GOARCH=architecture, CGO_ENABLED="0")
    if not binary.read_bytes().startswith(b"\x7fELF"):
        raise WorldstackError(f"{package} is a library, not a program: it has no package main.")
    files = {entrypoint: binary, "/etc/ssl/certs/ca-certificates.crt": Path(certifi.where())}
    return pack(files, architecture, Entrypoint=[entrypoint], User=str(NOBODY))


def _run(command: Sequence[str], folder: Path, **variables: str) -> None:
    try:
        done = subprocess.run(
            command, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
    except OSError as error:
        raise WorldstackError(f"Cannot run {command[0]}: {error.strerror}. Is it installed?") from None
    if done.returncode:
        raise WorldstackError(f"`{shlex.join(command[:2])} ...` failed in {folder}:\n{done.stdout.rstrip()}")
