"""Holds a dataset's captions as half a million Python strings, which forked workers read.

Reading a string changes its reference count, so each worker slowly copies all their pages.
"""

import random

import numpy as np
from common import BATCH, Images, set_up, sgd, small_model, train_epoch
from torch import Tensor
from torch.utils.data import DataLoader

CAPTIONS = 2**19
LENGTH = 200
NEGATIVES = 28


class CaptionedImages(Images):
    def __init__(self, batches: int, *, as_array: bool) -> None:
        super().__init__(batches)
        captions = (f"photograph number {number}".ljust(LENGTH) for number in range(CAPTIONS))
        # The mistake: a list of objects.
        self.captions = np.fromiter(captions, f"S{LENGTH}") if as_array else list(captions)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        image, label = super().__getitem__(index)
        negatives = random.choices(self.captions, k=NEGATIVES)
        image[0, 0, 0] = sum(len(caption.split()) for caption in negatives) / LENGTH
        return image, label


def main() -> None:
    options = set_up()
    model = small_model()
    optimizer = sgd(model)
    dataset = CaptionedImages(options.steps, as_array=options.mended)
    loader = DataLoader(
        dataset, BATCH, num_workers=4, persistent_workers=True, multiprocessing_context="fork"
    )
    for _ in range(options.epochs):
        train_epoch(model, optimizer, loader)


if __name__ == "__main__":
    main()
