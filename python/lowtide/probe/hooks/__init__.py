"""Observes the job: its steps, loaders, saves, loads and exceptions."""
