"""Finds where the job's code builds a copy of the weights, and what it then does with the copy."""
