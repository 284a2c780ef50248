"""Building images, and finding them in a registry."""
