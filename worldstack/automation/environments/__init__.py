"""The short-lived stacks of branches and pull requests."""
