"""Copies the whole model to save it: as a `clone` of each weight, or as bytes in a `buffer`."""

import io
import tempfile
from pathlib import Path

import torch
from common import LargeModel, image_loader, set_up, sgd, train_epoch
from torch import nn


def save_clone(model: nn.Module, path: Path) -> None:
    weights = {name: weight.clone() for name, weight in model.state_dict().items()}  # the mistake
    torch.save(weights, path)


def save_through_buffer(model: nn.Module, path: Path) -> None:
    buffer = io.BytesIO()
    torch.save(model.state_dict(), buffer)  # the mistake
    path.write_bytes(buffer.getbuffer())


def main() -> None:
    options = set_up("clone", "buffer")
    if options.mended:
        from lowtide import save
    else:
        save = save_clone if options.way == "clone" else save_through_buffer
    model = LargeModel()
    optimizer = sgd(model)
    loader = image_loader(options.steps)
    with tempfile.TemporaryDirectory() as folder:
        for epoch in range(options.epochs):
            train_epoch(model, optimizer, loader)
            if options.is_milestone(epoch):
                save(model, Path(folder, "last.pt"))


if __name__ == "__main__":
    main()
