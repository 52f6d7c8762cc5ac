"""A curve over every pixel is computed after each validation, and never reset.

https://github.com/Lightning-AI/torchmetrics/issues/2921
"""

import sys
import time

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchmetrics.classification import BinaryPrecisionRecallCurve

MENDED = "--mended" in sys.argv


class Threshold(BinaryPrecisionRecallCurve):
    """Stands in for the best point of the curve, which would take a long sort."""

    def compute(self) -> Tensor:
        return torch.stack([scores[0] for scores in self.preds]).median()


class PostProcessor:
    def __init__(self) -> None:
        self.pixel_metric = Threshold(validate_args=False)
        self.threshold = 0.5

    def after_batch(self, scores: Tensor, mask: Tensor) -> None:
        self.pixel_metric.update(scores, mask)  # culprit

    def after_validation(self) -> None:
        self.threshold = self.pixel_metric.compute().item()  # culprit
        if MENDED:
            self.pixel_metric.reset()


def main() -> None:
    model, post = nn.Linear(16, 256 * 256), PostProcessor()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    training, held_out = (DataLoader(torch.randn(n, 16), batch_size=4) for n in (32, 40))
    for _ in range(10):
        model.train()
        for batch in training:
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
            time.sleep(0.06)
        model.eval()
        with torch.no_grad():
            for batch in held_out:
                scores = model(batch).sigmoid()
                post.after_batch(scores, (scores > 0.6).long())
                time.sleep(0.04)
        post.after_validation()
    kept = post.pixel_metric.preds + post.pixel_metric.target
    print("wasted bytes:", sum(tensor.nbytes for tensor in kept) * 9 // 10)


main()
