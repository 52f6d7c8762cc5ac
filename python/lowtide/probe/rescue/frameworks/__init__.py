"""Writes the checkpoint of the framework that runs the job, where that job will look for it."""
