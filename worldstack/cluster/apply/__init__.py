"""Applying objects that other writers may share, and removing them."""
