"""The keeper beside each engine: a state machine, and the loop that runs it."""
