"""What all objects share: labels, pods, patching and the last step before delivery."""
