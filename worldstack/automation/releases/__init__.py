"""Promoting a release, and going back to one."""
