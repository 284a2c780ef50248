"""Tiers, stack configs and references, and the plan that they add up to."""
