"""Keeps something from every step for ever.

A logger's `closure` collects each batch as an array, or an unbounded `cache` is keyed by a seed
that never comes again.
"""

import functools
from collections import deque
from collections.abc import Callable

import numpy as np
from common import BATCH, SIDE, image_loader, set_up, sgd, small_model, train_step
from torch import Tensor, from_numpy

options = set_up("closure", "cache")
LIMIT = 4 if options.mended else None  # the mistake: no limit


def make_logger() -> Callable[[Tensor], None]:
    seen: deque[np.ndarray] = deque(maxlen=LIMIT)

    def log(images: Tensor) -> None:
        seen.append(images.numpy().copy())

    return log


@functools.lru_cache(maxsize=LIMIT)
def noise_for(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).random((BATCH, 1, SIDE, SIDE), np.float32)


log = make_logger()
model = small_model()
optimizer = sgd(model)
loader = image_loader(options.steps)

for epoch in range(options.epochs):
    for step, (images, labels) in enumerate(loader, epoch * len(loader)):
        if options.way == "cache":
            images += from_numpy(noise_for(step))
        else:
            log(images)
        train_step(model, optimizer, images, labels)
