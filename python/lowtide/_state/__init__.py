"""Inspects the objects that make up a training state. Nothing here reads or writes files."""

import torch

CPU = torch.device("cpu")
