"""What pods store and send to each other. A later release must still read all of it."""
