"""The program beside the gate's proxy."""
