"""Validates with a fresh pipeline, which loads the frozen backbone again beside the live one."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from common import (
    CLASSES,
    SIDE,
    LargeModel,
    image_loader,
    set_up,
    sgd,
    train_epoch,
    wait_for_device,
)
from torch import Tensor, nn


class Pipeline:
    """Like a diffusers pipeline, it loads the components that it is not given."""

    def __init__(self, backbone: nn.Module, adapter: nn.Module) -> None:
        self.components = {"backbone": backbone, "adapter": adapter}

    @classmethod
    def from_pretrained(
        cls, path: Path, adapter: nn.Module, backbone: nn.Module | None = None, **_: Any
    ) -> "Pipeline":
        if backbone is None:
            with torch.device("meta"):
                backbone = LargeModel()
            backbone.load_state_dict(torch.load(path), assign=True)
        return cls(backbone, adapter)

    @torch.no_grad()
    def __call__(self, steps: int) -> Tensor:
        image = torch.rand(1, 1, SIDE, SIDE)
        for _ in range(steps):
            image *= nn.Sequential(*self.components.values())(image).sigmoid().max()
            wait_for_device()
        return image


def validate(base: Path, backbone: nn.Module, adapter: nn.Module, *, mended: bool) -> None:
    if mended:
        import lowtide

        live = {"backbone": backbone, "adapter": adapter}
        pipe = lowtide.pipeline(Pipeline, base, components=live)
    else:
        pipe = Pipeline.from_pretrained(base, adapter=adapter)  # the mistake: no backbone=
    print(f"validation image of mean {pipe(steps=30).mean():.3g}")


def main() -> None:
    options = set_up()
    backbone, adapter = LargeModel().requires_grad_(False), nn.Linear(CLASSES, CLASSES)
    model = nn.Sequential(backbone, adapter)
    optimizer = sgd(adapter)
    loader = image_loader(options.steps)
    with tempfile.TemporaryDirectory() as folder:
        base = Path(folder, "backbone.pt")
        torch.save(backbone.state_dict(), base)  # simulates the download
        for epoch in range(options.epochs):
            train_epoch(model, optimizer, loader)
            if options.is_milestone(epoch):
                validate(base, backbone, adapter, mended=options.mended)


if __name__ == "__main__":
    main()
