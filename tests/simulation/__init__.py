"""One world's day of faults, in a few milliseconds.

The keeper's own machine, tasks and checkpoint code run here. The clock, the store, NATS, the gate, Kubernetes and the
engine are models. A seed decides everything, so `python -m simulation SEED` tells the same story again.
"""
