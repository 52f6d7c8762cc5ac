"""Checkpoints of several ranks. Only the `dcp_` modules import torch.distributed.checkpoint."""
