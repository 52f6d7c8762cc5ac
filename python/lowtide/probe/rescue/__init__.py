"""`--rescue`: saves the training state before memory runs out, on SIGTERM, and on a GPU OOM.

`rescuer` decides when, with `progress`, `signals`, `ddp` and `timing`. Those load at start-up.
`saving` and what it imports load only for a rescue. Unlike the rest of the probe, a save runs the
job's code: its `state_dict` methods, and its framework's way of saving.
"""
