"""Where things are in a pod that has a keeper. start.sh repeats the first two."""

PORT = 8079
"""On the pod's loopback only."""
TOOLS = "/worldstack/bin"
CODE = "/worldstack/keeper"
SCRATCH = "/worldstack/scratch"
SEEDED = "/worldstack/seeded"
"""Has a file for each instance whose image another writer may have changed, and not WORLDSTACK_IMAGE."""
