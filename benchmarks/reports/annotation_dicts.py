"""Annotations are a list of dicts, and each forked worker copies them just by reading them.

https://github.com/tier4/autoware-ml/pull/78
"""

import pickle
import sys
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

MENDED = "--mended" in sys.argv
FRAMES = 6000


def annotation(frame: int) -> dict[str, Any]:
    return {"frame": frame, "boxes": [[frame + 0.5 * i] * 7 for i in range(120)]}


class Packed:
    def __init__(self, rows: Iterable[Any]) -> None:
        self.rows = np.array([pickle.dumps(row) for row in rows])

    def __getitem__(self, index: int) -> Any:
        return pickle.loads(self.rows[index])


class Frames(Dataset):
    def __init__(self) -> None:
        container = Packed if MENDED else list
        self.infos = container(map(annotation, range(FRAMES)))  # culprit

    def __len__(self) -> int:
        return FRAMES

    def __getitem__(self, index: int) -> Tensor:
        return torch.tensor(max(self.infos[index]["boxes"])) / FRAMES


def main() -> None:
    model = nn.Linear(7, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = DataLoader(Frames(), 100, shuffle=True, num_workers=3, multiprocessing_context="fork")
    for _ in range(2):
        for boxes in loader:
            optimizer.zero_grad()
            model(boxes).square().mean().backward()
            optimizer.step()
            time.sleep(0.09)


main()
