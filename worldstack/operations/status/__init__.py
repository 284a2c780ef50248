"""How a stack's worlds are doing."""
