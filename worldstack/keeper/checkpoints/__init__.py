"""Which copies of a world to keep, and which to put back."""
