"""Keeps tensors that came from loader workers, each with its shared memory and its descriptor.

A `list` of thumbnails holds views of whole batches; `cycle` stores all that it has yielded.
"""

import itertools

from common import Options, image_loader, set_up, sgd, small_model, train_step
from torch import nn


def train_with_thumbnails(model: nn.Module, options: Options) -> None:
    optimizer = sgd(model)
    loader = image_loader(options.steps, workers=2)
    thumbnails = []
    for _ in range(options.epochs):
        for images, labels in loader:
            train_step(model, optimizer, images, labels)
            thumbnail = images[0, :, ::16, ::16]  # the mistake: a view holds its whole batch
            thumbnails.append(thumbnail.clone() if options.mended else thumbnail)


def train_with_mixup(model: nn.Module, options: Options) -> None:
    optimizer = sgd(model)
    loader = image_loader(options.steps)
    extra = image_loader(options.epochs * options.steps, workers=2)
    if options.mended:
        backgrounds = itertools.chain.from_iterable(itertools.repeat(extra))
    else:
        backgrounds = itertools.cycle(extra)  # the mistake: it keeps each batch for the next round
    for _ in range(options.epochs):
        for (images, labels), (background, _) in zip(loader, backgrounds, strict=False):
            train_step(model, optimizer, images.lerp_(background, 0.1), labels)


if __name__ == "__main__":
    options = set_up("list", "cycle")
    train = train_with_thumbnails if options.way == "list" else train_with_mixup
    train(small_model(), options)
