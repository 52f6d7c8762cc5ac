"""Reads the manual, runs its samples, and checks it against the code."""
