"""A callback writes each prediction out, but Lightning also keeps them all to return them.

https://github.com/NKI-AI/ahcore/pull/37
"""

import os
import sys
import time
from pathlib import Path
from typing import Any

import lightning
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

MENDED = "--mended" in sys.argv
TILES, CLASSES, SIDE = 100, 64, 128


class Segmenter(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Linear(3, CLASSES)

    def predict_step(self, tile: Tensor) -> Tensor:
        time.sleep(0.1)
        return self.head(tile)


class Writer(lightning.Callback):
    def on_predict_batch_end(self, trainer: Any, module: Any, scores: Tensor, *_: Any) -> None:
        Path(os.devnull).write_bytes(scores.numpy().data)


def main() -> None:
    trainer = lightning.Trainer(
        accelerator="cpu", callbacks=[Writer()], logger=False, enable_progress_bar=False
    )
    tiles = DataLoader(torch.rand(TILES, SIDE, SIDE, 3))
    options = {"return_predictions": False} if MENDED else {}
    trainer.predict(Segmenter(), tiles, **options)  # culprit
    print("wasted bytes:", TILES * SIDE * SIDE * CLASSES * 4)


main()
