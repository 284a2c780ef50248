"""Talking to a cluster: requests, exec, waiting, and what its pods report."""
