"""Uploads each batch from a background thread, which cannot keep up with the training."""

import threading
import zlib
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from common import DEVICE_SECONDS, image_loader, set_up, sgd, small_model, train_step
from torch import Tensor

has_trained = threading.Event()
checksums = []


def upload(images: Tensor, seconds: float) -> None:
    has_trained.wait(seconds)  # a slow link, which is not waited for once the point is made
    checksums.append(zlib.crc32(images.numpy().data))


def wait_for_oldest(pending: deque[Future]) -> None:
    while len(pending) > 2:
        pending.popleft().result()


def main() -> None:
    options = set_up()
    model = small_model()
    optimizer = sgd(model)
    loader = image_loader(options.steps)
    seconds = DEVICE_SECONDS * (2 if options.mended else 40)
    pending = deque()

    with ThreadPoolExecutor(1) as uploader:
        for _ in range(options.epochs):
            for images, labels in loader:
                train_step(model, optimizer, images, labels)
                future = uploader.submit(upload, images, seconds)  # the mistake: it never waits
                if options.mended:
                    pending.append(future)
                    wait_for_oldest(pending)
        has_trained.set()
    print(f"uploaded {len(checksums)} batches: {zlib.crc32(repr(checksums).encode()):08x}")


if __name__ == "__main__":
    main()
