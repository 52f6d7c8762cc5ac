"""Drops each epoch's report, which refers to itself and so is not freed.

A report lives long enough to reach the collector's oldest generation, which is seldom collected:
Python counts objects, not the bytes behind them.
"""

import gc

from common import image_loader, set_up, sgd, small_model, train_step
from torch import Tensor


class EpochReport:
    def __init__(self) -> None:
        self.samples: list[Tensor] = []
        self.callbacks = [self.record]  # the mistake: a bound method refers back to self

    def record(self, images: Tensor) -> None:
        self.samples.append(images)

    def notify(self, images: Tensor) -> None:
        for callback in self.callbacks:
            callback(images)


def count_boxes() -> int:
    """Like any real step it makes many short-lived objects, so young generations are collected."""
    return len([[x, y, x + 4, y + 4] for x in range(32) for y in range(32)])


def main() -> None:
    options = set_up()
    model = small_model()
    optimizer = sgd(model)
    loader = image_loader(options.steps)
    gc.collect()  # garbage from the imports

    for _ in range(options.epochs):
        report, boxes = EpochReport(), 0
        for images, labels in loader:
            boxes += count_boxes()
            train_step(model, optimizer, images, labels)
            report.notify(images)
        print(f"{len(report.samples)} batches, {boxes} boxes")
        if options.mended:
            report.callbacks.clear()


if __name__ == "__main__":
    main()
