"""Finding, reading and validating the project, its tiers and its stack configs."""
