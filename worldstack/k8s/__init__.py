"""Pure builders of Kubernetes objects, as plain dicts."""
