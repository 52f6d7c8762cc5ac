"""Caches augmented images in the dataset, so every persistent worker fills a cache of its own."""

import random

from common import BATCH, SIDE, Images, set_up, sgd, small_model, train_epoch
from torch import Tensor
from torch.utils.data import DataLoader


class ShiftedImages(Images):
    def __init__(self, batches: int) -> None:
        super().__init__(batches)
        self.cache: dict[tuple[int, int], tuple[Tensor, int]] = {}

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        shift = random.randrange(SIDE * SIDE)
        if (index, shift) not in self.cache:  # the mistake: a key that hardly ever comes again
            image, label = super().__getitem__(index)
            self.cache[index, shift] = image.roll(shift), label
        return self.cache[index, shift]


def main() -> None:
    options = set_up("fork", "spawn")
    model = small_model()
    optimizer = sgd(model)
    loader = DataLoader(
        ShiftedImages(options.steps),
        BATCH,
        num_workers=2,
        persistent_workers=not options.mended,
        multiprocessing_context=options.way,
    )
    for _ in range(options.epochs):
        train_epoch(model, optimizer, loader)


if __name__ == "__main__":
    main()
