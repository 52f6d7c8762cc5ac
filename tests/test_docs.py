"""The manual's `python` samples run, in order. Those marked `py` are excerpts."""

import re

import lowtide
import pytest
import torch
from harness import ROOT
from tensors import small_model, train


@pytest.mark.parametrize(
    "page", ["README.md", "docs/checkpoints.md", "docs/validation.md", "docs/rescue.md"]
)
def test_samples_run(page):
    model = small_model(0)
    optimizer = torch.optim.Adam(model.parameters())
    given = {"lowtide": lowtide, "torch": torch, "model": model, "optimizer": optimizer}
    given |= {"scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 2)}
    given |= {"train_one_step": lambda: train(model, optimizer)}
    given |= {name: torch.ones(3, 4) for name in ("q", "k", "v", "batch")}
    samples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert samples
    for sample in samples:
        exec(sample, given)
