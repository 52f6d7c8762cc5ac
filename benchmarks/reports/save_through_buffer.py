"""To save atomically, the whole checkpoint is first serialized into memory.

https://github.com/Lightning-AI/pytorch-lightning/issues/21823
"""

import io
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader

MENDED = "--mended" in sys.argv


def save_atomically(checkpoint: dict[str, Any], path: Path) -> None:
    partial = path.with_suffix(".partial")
    if MENDED:
        with partial.open("wb") as file:
            torch.save(checkpoint, file)
    else:
        buffer = io.BytesIO()  # culprit
        torch.save(checkpoint, buffer)  # culprit
        partial.write_bytes(buffer.getvalue())
    partial.replace(path)


def main() -> None:
    tables = [nn.Embedding.from_pretrained(torch.rand(16384, 256)) for _ in range(16)]
    model = nn.ModuleDict({"tables": nn.ModuleList(tables), "head": nn.Linear(256, 1)})
    optimizer = torch.optim.SGD(model.head.parameters(), lr=0.001)
    for epoch in range(3):
        for ids in DataLoader(torch.randint(16384, (120,)), batch_size=4):
            optimizer.zero_grad()
            model.head(sum(table(ids) for table in model.tables)).mean().backward()
            optimizer.step()
            time.sleep(0.09)
        save_atomically({"epoch": epoch, "weights": model.state_dict()}, Path("last.ckpt"))
    print("wasted bytes:", sum(weight.nbytes for weight in model.parameters()))


main()
