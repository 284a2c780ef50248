"""What tells Prometheus and Grafana of a game."""
