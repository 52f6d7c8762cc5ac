"""Data that shows which sample was drawn, and with what noise."""

import torch
from torch.utils.data import Dataset


class Augmented(Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        return index + torch.rand(1) / 2
