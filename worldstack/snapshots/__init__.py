"""Reading and writing saved worlds. Needs a checkout and a kubeconfig, and no Pulumi."""
