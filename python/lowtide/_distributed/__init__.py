"""Saves and resumes on several ranks, through torch.distributed."""
