"""Each round of self-training prepares a new model, and the one Accelerator keeps them all.

The thread does not say which device filled up. Here it is the host.
https://github.com/huggingface/transformers/issues/15656
"""

import sys
import time

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader

MENDED = "--mended" in sys.argv
ROUNDS, ROWS, WIDTH = 9, 48_000, 256


def fine_tune(accelerator: Accelerator) -> None:
    model = nn.Embedding.from_pretrained(torch.ones(ROWS, WIDTH), freeze=False, sparse=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = DataLoader(torch.randint(ROWS, (48, 16)), batch_size=4)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)  # culprit
    for tokens in loader:
        accelerator.backward(model(tokens).square().mean())
        optimizer.step()
        optimizer.zero_grad()
        time.sleep(0.08)
    if MENDED:
        accelerator.free_memory()


def main() -> None:
    accelerator = Accelerator(cpu=True)
    for _ in range(ROUNDS):
        fine_tune(accelerator)
    print("wasted bytes:", (ROUNDS - 1) * ROWS * WIDTH * 4)


main()
