"""Finds the statement of the job's code that adds to a holder.

`index` lists what each statement of a file writes and calls, `values` works out which live objects
those names stand for, and `search` weighs the statements that reach the holder.
"""
