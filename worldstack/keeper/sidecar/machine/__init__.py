"""Who runs a world, as a pure function: `step(config, state, observation)` gives the next state and the actions.

Every state asks again for whatever it has not yet seen done. So the keeper may be killed between any two steps.
"""
