"""A profiler is started for the first steps and never stopped, so its records pile up.

The report's profiler recorded CUDA allocations. This one records operators.
https://github.com/meta-pytorch/torchtune/pull/2522
"""

import os
import sys
import time

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile
from torch.utils.data import DataLoader

MENDED = "--mended" in sys.argv


class Recipe:
    def __init__(self) -> None:
        self.model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(48)))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)
        self.profiler = profile(  # culprit
            activities=[ProfilerActivity.CPU], record_shapes=True, profile_memory=True
        )

    def train(self) -> None:
        self.profiler.start()  # culprit
        for epoch in range(8):
            for step, batch in enumerate(DataLoader(torch.randn(120, 8), batch_size=4)):
                self.optimizer.zero_grad()
                self.model(batch).square().mean().backward()
                self.optimizer.step()
                if MENDED and (epoch, step) == (0, 2):
                    self.profiler.stop()
                time.sleep(0.035)


Recipe().train()
os._exit(0)  # torch can crash if Python shuts down under a running profiler
