"""lowtide keeps a PyTorch training run inside its memory. Importing it does not import torch."""

from lowtide._phase import phase

__all__ = ["phase"]
