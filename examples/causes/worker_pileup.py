"""Starts a new loader iterator for each epoch and keeps the old ones, whose workers never end."""

from collections.abc import Iterator

from common import BATCH, Images, Options, set_up, sgd, small_model, train_step
from torch.utils.data import DataLoader


class Trainer:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.model = small_model()
        self.optimizer = sgd(self.model)
        # An epoch is a fixed number of steps, so it never reaches the end of the data.
        self.loader = DataLoader(
            Images(10 * options.steps), BATCH, shuffle=True, num_workers=options.steps // 10
        )
        self.streams: list[Iterator] = []

    def run_epoch(self) -> None:
        if self.options.mended:
            self.streams.clear()
        self.streams.append(iter(self.loader))  # the mistake: earlier iterators stay
        for _ in range(self.options.steps):
            train_step(self.model, self.optimizer, *next(self.streams[-1]))


def main() -> None:
    options = set_up()
    trainer = Trainer(options)
    for _ in range(options.epochs):
        trainer.run_epoch()


if __name__ == "__main__":
    main()
