"""What the machine has the store do. A task may be cut off anywhere, and is then asked for again."""
