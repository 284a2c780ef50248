"""Reading and guarding a live cluster."""
