"""The code that runs in the cluster, and the formats that it stores. It imports nothing of worldstack."""
