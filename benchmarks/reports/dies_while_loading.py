"""A model is built with random weights beside the loaded ones, and the two do not fit.

Run it with a limit of 900M. https://github.com/ostris/ai-toolkit/issues/982
"""

import sys
import time

import torch
from torch import nn

MENDED = "--mended" in sys.argv
BLOCKS, WIDTH = 28, 2048


def block() -> nn.Module:
    time.sleep(0.1)
    return nn.Linear(WIDTH, WIDTH, bias=False)  # culprit


def load_model(path: str) -> nn.Module:
    weights = torch.load(path)  # culprit
    with torch.device("meta" if MENDED else "cpu"):
        model = nn.Sequential(*(block() for _ in range(BLOCKS)))  # culprit
    model.load_state_dict(weights, assign=MENDED)
    return model.eval()


def download(path: str) -> None:
    torch.save({f"{i}.weight": torch.full((WIDTH, WIDTH), i / 1e5) for i in range(BLOCKS)}, path)
    time.sleep(4)


download("model.pt")
model = load_model("model.pt")
with torch.no_grad():
    for _ in range(8):
        model(torch.rand(1, WIDTH))
        time.sleep(0.4)
