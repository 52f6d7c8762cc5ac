"""Reads the state of the GPUs through torch, and never initialises a device."""
