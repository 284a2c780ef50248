"""Starts each Python that the cluster tests run with less CPU. test_packaging runs without it."""

import atexit
import gc
import os
import shutil
import sys

# Pulumi has pip list the installed packages at every run, and they never change during the tests.
if sys.orig_argv[1:4] == ["-m", "pip", "list"] and (listed := os.environ.get("TEST_PIP_LIST")):
    with open(listed, "rb") as packages:  # noqa: PTH123
        shutil.copyfileobj(packages, sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)

gc.set_threshold(200_000)
atexit.register(gc.freeze)
