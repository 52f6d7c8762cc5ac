"""Gives each step a worst-case buffer, and later shrinks it to the few entries that were used.

Next to nothing stays in use. But each stub pins a hole that is just too small for the next buffer,
and glibc gives back only the top of its heap.
"""

import ctypes

import numpy as np
from common import BATCH, MiB, image_loader, set_up, sgd, small_model, train_step

PADDING = -1


def padded(epoch: int) -> np.ndarray:
    """The worst case creeps up, as it does when images are enlarged from epoch to epoch."""
    return np.full((264 + epoch) * 1024, PADDING, np.float32)


def main() -> None:
    options = set_up()
    model = small_model()
    optimizer = sgd(model)
    loader = image_loader(options.steps)
    detections = []
    np.empty(4 * MiB, np.uint8)  # once a large block is freed, glibc puts smaller ones in its heap

    for epoch in range(options.epochs):
        buffers = [padded(epoch) for _ in range(len(loader))]
        for (images, labels), buffer in zip(loader, buffers, strict=True):
            train_step(model, optimizer, images, labels)
            buffer[:BATCH] = labels.numpy()
        for buffer in buffers:
            buffer.resize(BATCH, refcheck=False)  # the mistake: shrinking in place
        detections += buffers
        if options.mended:
            ctypes.CDLL(None).malloc_trim(0)


if __name__ == "__main__":
    main()
