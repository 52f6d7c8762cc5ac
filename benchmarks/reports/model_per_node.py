"""Each node of an inference graph loads the same captioning model for itself.

The thread does not say which device filled up. Here it is the host.
https://github.com/fpgaminer/joycaption_comfyui/issues/11
"""

import sys
import time

import torch
from torch import Tensor, nn

MENDED = "--mended" in sys.argv
ROWS, WIDTH = 180_000, 256


def load_captioner() -> nn.Module:
    with torch.device("meta"):
        model = nn.Sequential(nn.Embedding(ROWS, WIDTH), nn.Linear(WIDTH, 64))
    model.load_state_dict(torch.load("captioner.pt"), assign=True)  # culprit
    return model.eval()


class CaptionNode:
    def __init__(self, model: nn.Module | None) -> None:
        self.model = model or load_captioner()  # culprit

    @torch.no_grad()
    def run(self, tokens: Tensor) -> Tensor:
        time.sleep(0.08)
        return self.model(tokens).argmax(-1)


def main() -> None:
    head = {"1.weight": torch.rand(64, WIDTH), "1.bias": torch.rand(64)}
    torch.save({"0.weight": torch.rand(ROWS, WIDTH), **head}, "captioner.pt")
    shared = load_captioner() if MENDED else None
    nodes = {style: CaptionNode(shared) for style in ("short", "long", "tags")}
    for _ in range(40):
        for node in nodes.values():
            node.run(torch.randint(ROWS, (32,)))
    print("wasted bytes:", 2 * ROWS * WIDTH * 4)


main()
