"""A stack's record, and what a plan changes or would lose against it."""
