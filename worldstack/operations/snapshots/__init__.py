"""Checkpoints and backups: listing, taking and restoring them."""
