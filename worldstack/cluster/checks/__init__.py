"""What is read from a cluster before a run changes it."""
