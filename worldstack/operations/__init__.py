"""Status, restarts, checkpoints and backups. They need a checkout and a kubeconfig, and no Pulumi."""
