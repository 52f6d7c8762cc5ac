"""Prediction on large volumes grows until Python's collector runs, which is too seldom.

The report does not show its cycle. Here a volume and its history refer to each other.
https://github.com/project-lighter/lighter/pull/106
"""

import gc
import sys
import time

import torch
from torch import Tensor, nn

MENDED = "--mended" in sys.argv


class History:
    def __init__(self, volume: "Volume") -> None:
        self.volume = volume  # culprit
        self.steps = "resampled"


class Volume:
    def __init__(self, voxels: Tensor) -> None:
        self.voxels = voxels
        self.history = History(self)  # culprit


def main() -> None:
    model = nn.Linear(128, 2).eval()
    with torch.no_grad():
        for _ in range(90):
            volume = Volume(torch.ones(96, 128, 128))
            model(volume.voxels[48])
            del volume
            if MENDED:
                gc.collect(1)
            time.sleep(0.12)


main()
