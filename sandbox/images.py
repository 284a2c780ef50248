"""Pack the helpers' programs as images, under the names that production pulls, since the sandbox reaches no registry.

Each has the paths and entrypoint of the official image, so one manifest serves both. Usage: images.py CACHE
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from worldstack.automation.archive import Link, pack, write_archive
from worldstack.k8s.nats import NATS_IMAGE
from worldstack.k8s.options import TOOLS_IMAGE
from worldstack.k8s.otel import COLLECTOR_IMAGE
from worldstack.k8s.postgres import POSTGRES_IMAGE

Files = dict[str, Path | bytes | Link]


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def shell(cache: Path) -> Files:
    busybox = next(cache.glob("debian/**/bin/busybox"))
    return {f"/bin/{applet}": Link("busybox") for applet in output(busybox, "--list").split()} | {
        "/bin/busybox": busybox
    }


def postgres(prefix: Path) -> Files:
    """conda's build has its prefix compiled in, so it stays there, with links from where the official image has it."""
    programs = [
        prefix / "bin" / name
        for name in ("postgres", "initdb", "pg_ctl", "pg_isready", "psql", "pg_dump", "pg_restore")
    ]
    modules = [prefix / "lib" / name for name in ("plpgsql.so", "dict_snowball.so")]
    libraries = [Path(os.path.normpath(path)) for path in re.findall(r"(/\S+) \(0x", output("ldd", *programs))]
    folders = ("extension", "timezonesets", "tsearch_data", "zoneinfo")
    data = [*prefix.glob("share/*"), *(path for folder in folders for path in prefix.glob(f"share/{folder}/**/*"))]
    return {
        **{str(path): path for path in programs + modules + libraries + data if path.is_file()},
        **{f"/usr/local/bin/{path.name}": Link(str(path)) for path in programs},
        "/usr/local/bin/docker-entrypoint.sh": Path(__file__).with_name("postgres-entrypoint.sh"),
        "/etc/passwd": b"postgres:x:999:999::/var/lib/postgresql:/bin/sh\n",
    }


def main(cache: Path) -> None:
    architecture = output("go", "env", "GOHOSTARCH").strip()
    tools = shell(cache)
    images = {
        "sandbox.local/busybox:1": pack(tools, architecture, Entrypoint=["sleep", "2147483647"], User="65535"),
        NATS_IMAGE: pack(
            tools | {"/usr/local/bin/nats-server": cache / "bin/nats-server"}, architecture, Cmd=["nats-server"]
        ),
        # A static busybox runs whichever applet it is given, so it can play the part of Alpine's loader.
        TOOLS_IMAGE: pack(
            tools | {"/usr/local/bin/nats": cache / "bin/nats", "/lib/ld-musl-any.so.1": Link("/bin/busybox")},
            architecture,
            Cmd=["sh"],
        ),
        COLLECTOR_IMAGE: pack({"/otelcol-k8s": cache / "bin/otelcol"}, architecture, Entrypoint=["/otelcol-k8s"]),
        POSTGRES_IMAGE: pack(
            tools | postgres(cache / "postgres"),
            architecture,
            Entrypoint=["docker-entrypoint.sh"],
            Cmd=["postgres"],
            Env=["PATH=/usr/local/bin:/bin", "PGHOST=/var/run/postgresql", "PGDATA=/var/run/postgresql/data"],
            StopSignal="SIGINT",
        ),
    }
    write_archive(cache / "images.tar", images.items())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
