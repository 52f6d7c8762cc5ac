"""Reads its images from a mapped file, so RSS and the page cache rise. That is no mistake.

The kernel drops those pages when it needs the room. `--mended` only does so sooner.
"""

import mmap
import os
import tempfile

import torch
from common import BATCH, CLASSES, SIDE, MiB, set_up, sgd, small_model, train_epoch
from torch.utils.data import DataLoader, TensorDataset


def main() -> None:
    options = set_up()
    model = small_model()
    optimizer = sgd(model)
    with tempfile.TemporaryFile(dir="/var/tmp") as file:  # /tmp may be in memory
        file.truncate(options.epochs * options.steps * MiB)  # blank images, at no cost in disk
        mapping = mmap.mmap(file.fileno(), 0)
        images = torch.frombuffer(mapping, dtype=torch.float32).view(-1, 1, SIDE, SIDE)
        for shard in images.chunk(options.epochs):
            dataset = TensorDataset(shard, torch.arange(len(shard)) % CLASSES)
            train_epoch(model, optimizer, DataLoader(dataset, BATCH))
            if options.mended:
                mapping.madvise(mmap.MADV_DONTNEED)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


if __name__ == "__main__":
    main()
