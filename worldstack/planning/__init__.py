"""From a stack's inputs to its objects: references, images, patches, and where each value came from."""
