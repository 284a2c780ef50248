"""./dev's downloads, from a local server that is laid out as the makers' releases are."""

import hashlib
import os
import shutil
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from support import ROOT
from support.servers import serving

# The functions that would take minutes, or need Pulumi, say what they were asked.
PRELUDE = """
source "$ROOT/sandbox/toolchain.sh"
mkdir -p "$CACHE/bin"
go_build() { echo "built $(basename "$2")"; }
pulumi() { cp "${@: -1}" "$CACHE/bin/provider"; }
"""
NATS = ("nats-io/nats-server", "v$NATS_VERSION", "nats-server-v$NATS_VERSION-linux-$ARCH.tar.gz", "SHA256SUMS")


@pytest.fixture
def toolchain(tmp_path):
    site = tmp_path / "site"
    site.mkdir()

    def run(script, status=0, **variables):
        env = os.environ | {"ROOT": str(ROOT), "WORLDSTACK_CACHE": str(tmp_path), "WORLDSTACK_BUILD_TOOLS": ""}
        env |= {"WORLDSTACK_RELEASES": f"http://127.0.0.1:{port}", "no_proxy": "127.0.0.1"} | variables
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", PRELUDE + script], env=env, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    def publish(repository, tag, file, checksums, members=(), line="{sha256}  {name}"):
        tag, file, checksums, *members = run(f"echo {tag} {file} {checksums} {' '.join(members)}").split()
        folder = site / repository / "releases/download" / tag
        folder.mkdir(parents=True)
        for member in members:
            path = tmp_path / repository / member
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"released {path.name}")
        stem, kind = (file[:-4], "zip") if file.endswith(".zip") else (file.removesuffix(".tar.gz"), "gztar")
        if members:
            shutil.make_archive(folder / stem, kind, tmp_path / repository)
        else:
            (folder / file).write_text("it")
        sums = {name: hashlib.new(name, (folder / file).read_bytes()).hexdigest() for name in ("sha1", "sha256")}
        (folder / checksums).write_text(f"{'0' * 64}  {file}.sbom\n{line.format(name=file, **sums)}\n")
        return folder / file

    run.publish = publish
    with serving(partial(SimpleHTTPRequestHandler, directory=site)) as port:
        yield run


def test_each_program_comes_from_its_makers_release(toolchain, tmp_path):
    toolchain.publish(*NATS, ["nats-server-v$NATS_VERSION-linux-$ARCH/nats-server"])
    cli = "nats-$NATS_CLI_VERSION-linux-$ARCH"
    toolchain.publish("nats-io/natscli", "v$NATS_CLI_VERSION", f"{cli}.zip", "SHA256SUMS", [f"{cli}/nats"])
    collector = "otelcol-k8s_${COLLECTOR_VERSION}_linux_$ARCH.tar.gz"
    release = ("open-telemetry/opentelemetry-collector-releases", "v$COLLECTOR_VERSION")
    toolchain.publish(*release, collector, f"{collector}.sha256", ["otelcol-k8s"], "{sha256}")
    release = ("pulumi/pulumi", "v$PULUMI_VERSION", "pulumi-v$PULUMI_VERSION-linux-$PULUMI_ARCH.tar.gz")
    programs = ["pulumi/pulumi", "pulumi/pulumi-language-python", "pulumi/pulumi-language-python-exec"]
    toolchain.publish(*release, "pulumi-$PULUMI_VERSION-checksums.txt", programs)
    provider = "pulumi-resource-kubernetes"
    release = ("pulumi/pulumi-kubernetes", "v$PROVIDER_VERSION", f"{provider}-v$PROVIDER_VERSION-linux-$ARCH.tar.gz")
    toolchain.publish(*release, "pulumi-kubernetes_${PROVIDER_VERSION}_checksums.txt", [provider], "{sha1}  ./{name}")
    release = ("mamba-org/micromamba-releases", "$MICROMAMBA_VERSION", "micromamba-linux-$CONDA_ARCH")
    toolchain.publish(*release, f"{release[-1]}.sha256", line="{sha256}")

    printed = toolchain("for each in micromamba nats nats_cli collector pulumi provider; do install_$each; done")

    assert "built" not in printed
    assert {path.name: path.read_text().removeprefix("released ") for path in (tmp_path / "bin").iterdir()} == {
        **{name.removeprefix("pulumi/"): name.removeprefix("pulumi/") for name in [*programs, "nats", "nats-server"]},
        "micromamba": "it",
        "otelcol": "otelcol-k8s",
        "provider": provider,
    }


def test_a_download_that_does_not_match_its_checksum_stops_the_run(toolchain, tmp_path):
    archive = toolchain.publish(*NATS, ["nats-server-v$NATS_VERSION-linux-$ARCH/nats-server"])
    archive.write_bytes(archive.read_bytes() + b"\0")
    assert "does not match the checksum" in toolchain("install_nats", status=2)
    assert not list((tmp_path / "bin").iterdir())


@pytest.mark.parametrize(
    ("line", "variables"),
    [
        ("{sha256}  {name}", {"WORLDSTACK_BUILD_TOOLS": "1"}),
        ("{sha256}  {name}", {"WORLDSTACK_RELEASES": "http://127.0.0.1:1"}),
        ("{sha256}  another", {}),
    ],
    ids=["when asked", "when out of reach", "without a checksum"],
)
def test_a_program_is_built_from_source(toolchain, line, variables):
    toolchain.publish(*NATS, ["nats-server-v$NATS_VERSION-linux-$ARCH/nats-server"], line)
    assert "built nats-server\n" in toolchain("install_nats", **variables)
