"""Metrics, pages and the HTTP server, which the programs share."""
