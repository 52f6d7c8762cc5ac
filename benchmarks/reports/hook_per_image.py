"""A saliency helper is made for each image, and its forward hook is never removed.

Every old helper goes on collecting the activations of every later image.
https://github.com/jacobgil/pytorch-grad-cam/issues/132
"""

import sys
import time

import torch
from torch import Tensor, nn

MENDED = "--mended" in sys.argv
IMAGES = 60


class Saliency:
    def __init__(self, model: nn.Module, layer: nn.Module) -> None:
        self.model = model
        self.activations: list[Tensor] = []
        self.handle = layer.register_forward_hook(self.remember)  # culprit

    def remember(self, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        self.activations.append(output.detach().clone())  # culprit

    def heat_map(self, image: Tensor) -> Tensor:
        self.model.zero_grad()
        self.model(image).max().backward()
        return self.activations[-1].mean(1)


def main() -> None:
    model = nn.Sequential(nn.Conv2d(3, 16, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()).eval()
    for _ in range(IMAGES):
        saliency = Saliency(model, model[0])
        saliency.heat_map(torch.rand(1, 3, 64, 64))
        if MENDED:
            saliency.handle.remove()
        time.sleep(0.18)
    print("wasted bytes:", sum(range(IMAGES + 1)) * saliency.activations[0].nbytes)


main()
