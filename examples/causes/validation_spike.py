"""Needs far more memory to validate than to train.

All the logits are `gathered` before they are scored, or `gradients` are left on, or the weights are
backed up while those of an `ema` take their place.
"""

import functools
from collections.abc import Callable

import torch
from common import LargeModel, Options, image_loader, set_up, sgd, train_epoch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

VOCABULARY = 2**14  # a batch's logits are 1 MiB


def mean_loss(model: nn.Module, loader: DataLoader) -> float:
    total = torch.zeros(())
    for images, labels in loader:
        total += cross_entropy(model(images), labels)
    return total.item() / len(loader)


@torch.no_grad()
def validate_gathered(model: nn.Module, loader: DataLoader) -> float:
    outputs = [(model(images), labels) for images, labels in loader]  # the mistake: all at once
    return sum(cross_entropy(logits, labels).item() for logits, labels in outputs) / len(outputs)


@torch.no_grad()
def validate_averages(model: nn.Module, loader: DataLoader, averages: dict[str, Tensor]) -> float:
    backup = {name: weight.clone() for name, weight in model.state_dict().items()}  # the mistake
    model.load_state_dict(averages)
    loss = mean_loss(model, loader)
    model.load_state_dict(backup)
    return loss


def fit(
    model: nn.Module,
    options: Options,
    validate: Callable[[nn.Module, DataLoader], float],
    after_epoch: Callable[[], None] = lambda: None,
) -> None:
    optimizer = sgd(model)
    training, held_out = image_loader(options.steps), image_loader(208)
    for epoch in range(options.epochs):
        train_epoch(model.train(), optimizer, training)
        after_epoch()
        if options.is_milestone(epoch):
            print(f"validation loss {validate(model.eval(), held_out):.3f}")


def fit_with_ema(options: Options) -> None:
    model = LargeModel()
    averages = {name: weight.clone() for name, weight in model.state_dict().items()}

    def update() -> None:
        for name, weight in model.state_dict().items():
            averages[name].lerp_(weight, 0.1)

    fit(model, options, functools.partial(validate_averages, averages=averages), update)


def fit_mended(model: nn.Module, options: Options) -> None:
    import lowtide

    ema = lowtide.EMA(model, decay=0.9)

    def validate(model: nn.Module, loader: DataLoader) -> float:
        with lowtide.validation(model, ema=ema if options.way == "ema" else None):
            return mean_loss(model, loader)

    fit(model, options, validate, ema.update)


def main() -> None:
    options = set_up("gathered", "gradients", "ema")
    tagger = nn.Sequential(nn.MaxPool2d(1, stride=32), nn.Flatten(), nn.Linear(16, VOCABULARY))
    if options.mended:
        fit_mended(LargeModel() if options.way == "ema" else tagger, options)
    elif options.way == "ema":
        fit_with_ema(options)
    elif options.way == "gathered":
        fit(tagger, options, validate_gathered)
    else:
        fit(tagger, options, mean_loss)  # the mistake: no torch.no_grad()


if __name__ == "__main__":
    main()
