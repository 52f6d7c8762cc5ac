"""Keeps losses for the log, and with them their autograd graphs.

These losses never have a backward, so each holds every tensor that its graph saved, whether it goes
into a `list` or a running `sum`.
"""

from common import Options, image_loader, set_up, sgd, small_model, train_step
from torch import Tensor, nn


class Trainer:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.model = small_model()
        self.optimizer = sgd(self.model)
        self.loader = image_loader(options.steps)
        self.history: list[Tensor | float] = []
        self.running_loss: Tensor | float = 0.0

    def log(self, loss: Tensor) -> None:
        value = loss.item() if self.options.mended else loss  # the mistake: no .item()
        if self.options.way == "sum":
            self.running_loss = self.running_loss + value
        else:
            self.history.append(value)

    def fit(self) -> None:
        for _ in range(self.options.epochs):
            for images, labels in self.loader:
                train_step(self.model, self.optimizer, images, labels)
                self.log(nn.functional.cross_entropy(self.model(images), labels))  # after the step


if __name__ == "__main__":
    trainer = Trainer(set_up("list", "sum"))
    trainer.fit()
