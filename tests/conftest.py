import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from support import ROOT
from support.projects import ScratchProject
from support.sandbox import free_ports


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="Also run the tests that are marked before_release.")


def pytest_configure(config):
    """Choose the place of the one sandbox that all workers share. The first test to need it starts it."""
    if not hasattr(config, "workerinput"):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background would ignore it.
    if config.getoption("--all"):
        os.environ["TEST_ALL"] = "true"
    config.owns_sandbox = "TEST_SANDBOX" not in os.environ  # Otherwise this is a worker, or is given a cluster.
    if config.owns_sandbox:
        os.environ["TEST_SANDBOX"] = json.dumps([tempfile.mkdtemp(prefix="worldstack-"), free_ports(3)])
        os.environ["ETCD_UNSAFE_NO_FSYNC"] = "true"  # This cluster ends with the run.
        os.environ["GOGC"] = "400"  # Pulumi and Kubernetes then use more memory and less CPU, which is what is scarce.
        os.environ["NODE_TIMEOUT"] = "16"


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        left_out = [item for item in items if item.get_closest_marker("before_release")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]
    for item in items:
        if "shared_game" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    group_sizes = Counter(_group(item) for item in items if _group(item))
    items.sort(key=lambda item: (_place_in_the_run(item), -group_sizes[_group(item)]))


def _group(item):
    """Its tests run one after another on one worker, so a large group must start early."""
    marker = item.get_closest_marker("xdist_group")
    return marker.args[0] if marker else None


def _place_in_the_run(item):
    """Tests that mostly wait go first. Those that only compute fill the cores while the last of them end."""
    if item.get_closest_marker("alone"):
        return 3
    if item.get_closest_marker("long"):
        return 0
    if item.path.parent.name == "cluster":
        return 1
    return 2


def pytest_unconfigure(config):
    if config.owns_sandbox:
        folder = Path(json.loads(os.environ["TEST_SANDBOX"])[0])
        if (folder / "running").exists():
            subprocess.run([ROOT / "sandbox/cluster.sh", "down", folder], check=True)
        shutil.rmtree(folder)


@pytest.fixture
def project(tmp_path):
    return ScratchProject(tmp_path / "project")
