import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import ROOT
from support.projects import ScratchProject
from support.sandbox import free_ports


def pytest_configure(config):
    """Choose the place of the one sandbox that all workers share. The first test to need it starts it."""
    if not hasattr(config, "workerinput"):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background would ignore it.
    config.owns_sandbox = "TEST_SANDBOX" not in os.environ  # Otherwise this is a worker, or is given a cluster.
    if config.owns_sandbox:
        os.environ["TEST_SANDBOX"] = json.dumps([tempfile.mkdtemp(prefix="worldstack-"), free_ports(3)])
        os.environ["ETCD_UNSAFE_NO_FSYNC"] = "true"  # This cluster ends with the run.
        os.environ["GOGC"] = "400"  # Pulumi and Kubernetes then use more memory and less CPU, which is what is scarce.


def pytest_collection_modifyitems(items):
    """The long ones first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: (bool(item.get_closest_marker("alone")), not item.get_closest_marker("long")))


def pytest_unconfigure(config):
    if config.owns_sandbox:
        folder = Path(json.loads(os.environ["TEST_SANDBOX"])[0])
        if (folder / "running").exists():
            subprocess.run([ROOT / "sandbox/cluster.sh", "down", folder], check=True)
        shutil.rmtree(folder)


@pytest.fixture
def project(tmp_path):
    return ScratchProject(tmp_path / "project")
