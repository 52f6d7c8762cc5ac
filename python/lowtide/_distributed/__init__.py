"""Coordinates several ranks through torch.distributed, and saves a step on all of them."""
