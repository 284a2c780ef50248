"""Waiting for a condition."""

import time

PATIENCE = 120


def eventually(check, interval=None, patience=PATIENCE):
    """The first true result of `check`, which may raise AssertionError or OSError until then.

    Without an interval, what has taken long is asked after less often.
    """
    began = time.monotonic()
    while True:
        waited = time.monotonic() - began
        try:
            result = check()
            assert result, f"never true: {check}"
            return result
        except (AssertionError, OSError):
            if waited > patience:
                raise
        time.sleep(interval or min(0.2 + waited / 4, 1))
