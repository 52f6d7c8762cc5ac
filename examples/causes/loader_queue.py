"""Prefetches far more than it needs: 2 workers x 26 batches x 4 MiB wait in shared memory."""

import itertools
from collections.abc import Iterator

from common import BATCH, Images, set_up, sgd, small_model, train_step, wait_for_device
from torch.utils.data import DataLoader

SCALE = 4  # of the usual batch


class EndlessLoader(DataLoader):
    """Prefetches across the ends of epochs, as the loaders of YOLO and timm do."""

    def __init__(self, steps: int, prefetch: int) -> None:
        workers = {"num_workers": 2, "multiprocessing_context": "fork"}
        super().__init__(Images(10**6), SCALE * BATCH, prefetch_factor=prefetch, **workers)
        self.steps = steps
        self.batches = super().__iter__()

    def __iter__(self) -> Iterator:
        yield from itertools.islice(self.batches, self.steps)


def main() -> None:
    options = set_up()
    model = small_model()
    optimizer = sgd(model)
    prefetch = 2 if options.mended else 26  # the mistake
    loader = EndlessLoader(options.steps // SCALE, prefetch)
    for _ in range(options.epochs):
        for images, labels in loader:
            train_step(model, optimizer, images, labels)
            wait_for_device(SCALE - 1)


if __name__ == "__main__":
    main()
