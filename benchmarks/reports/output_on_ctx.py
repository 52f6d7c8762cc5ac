"""A custom function keeps its output on ctx, and only its backward lets go of it.

One head is left out of the loss, so its backward never runs.
https://github.com/RobinBruegger/RevTorch/issues/1
"""

import sys
import time
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

MENDED = "--mended" in sys.argv


class Squash(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = x.tanh()
        if MENDED:
            ctx.save_for_backward(y)
        else:
            ctx.result = y  # culprit
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        y = ctx.saved_tensors[0] if MENDED else vars(ctx).pop("result")
        return gradient * (1 - y * y)


class TwoHeads(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.label, self.picture = nn.Linear(8, 4), nn.Linear(8, 16384)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return Squash.apply(self.label(x)), Squash.apply(self.picture(x))


model = TwoHeads()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = DataLoader(torch.randn(640, 8), batch_size=32)
for _ in range(8):
    for batch in loader:
        label, picture = model(batch)
        optimizer.zero_grad()
        label.square().mean().backward()
        optimizer.step()
        time.sleep(0.06)
