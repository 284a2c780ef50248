"""The keeper beside each engine: a state machine, and the loop that runs it.

`machine/` decides, and is pure. `tasks/` does what it asks of the store, `engine.py` and `start.sh` what it asks of
the engine, and `network.py` what it asks of other pods. `loop.py` joins them.
"""
