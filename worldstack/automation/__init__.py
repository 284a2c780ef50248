"""Workflows around a stack: building its images, and running Pulumi on it."""
