"""Resumes by reading a whole checkpoint beside the live model.

That makes a `peak`, or, if the checkpoint is `kept` in a variable, raises memory for good.
"""

import tempfile
from pathlib import Path

import torch
from common import LargeModel, image_loader, set_up, sgd, train_epoch


def main() -> None:
    options = set_up("peak", "kept")
    model = LargeModel()
    optimizer = sgd(model)
    loader = image_loader(options.steps)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "last.pt")
        torch.save(model.state_dict(), path)  # simulates an earlier run
        if options.mended:
            import lowtide

            lowtide.load(path, into=model)
        else:
            checkpoint = torch.load(path)  # the mistake: a second copy of every weight
            model.load_state_dict(checkpoint)
            if options.way == "peak":
                del checkpoint

    for _ in range(options.epochs):
        train_epoch(model, optimizer, loader)


if __name__ == "__main__":
    main()
