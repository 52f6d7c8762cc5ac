"""The loss is summed for the log with no detach, so every step's graph nodes stay alive.

https://github.com/huggingface/transformers/pull/6999
"""

import sys
import time

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

MENDED = "--mended" in sys.argv


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: Tensor) -> Tensor:
    state = torch.zeros(len(batch), 8)
    for frame in batch.unbind(1):
        state = model(frame, state)
    loss = state.square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach() if MENDED else loss


def train() -> None:
    model = nn.GRUCell(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = DataLoader(torch.randn(120, 64, 8), batch_size=4)
    total, steps = torch.zeros(()), 0
    for _ in range(8):
        for batch in loader:
            total += train_step(model, optimizer, batch)  # culprit
            steps += 1
            time.sleep(0.035)
        print(f"mean loss {total.item() / steps:.4f}")


train()
