"""Each epoch plots its reconstructions for the logger, and pyplot keeps every figure open.

The fix closes them. A closed figure is still a cycle, so the mended job also collects it.
https://github.com/Clay-foundation/model/pull/158
"""

import gc
import sys
import time

import matplotlib.pyplot as plt
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

MENDED = "--mended" in sys.argv
EPOCHS = 12
logged_sizes = []


def log_pictures(pictures: Tensor) -> None:
    figure, axes = plt.subplots(1, len(pictures))  # culprit
    for axis, picture in zip(axes, pictures, strict=True):
        axis.imshow(picture.numpy())
    logged_sizes.append(figure.get_size_inches())
    if MENDED:
        plt.close(figure)


plt.switch_backend("agg")
model = nn.Linear(8, 1536)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(EPOCHS):
    for batch in DataLoader(torch.randn(40, 8), batch_size=4):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        time.sleep(0.08)
    with torch.no_grad():
        log_pictures(model(torch.randn(2, 1536, 8)))
    if MENDED:
        gc.collect()
print("wasted bytes:", EPOCHS * 2 * 1536 * 1536 * 4)
