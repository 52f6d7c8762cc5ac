"""A folder of small checkpoints, named "run"."""

import lowtide
import torch

from support.tensors import assert_same


def state_at(step):
    return {"weights": torch.arange(64.0) + 1000 * step, "note": f"step {step}"}


def filled(*steps, keep=None):
    checkpoints = lowtide.Checkpoints("run", keep=keep)
    return checkpoints, {step: checkpoints.save(step, state_at(step)) for step in steps}


def resumed(**options):
    state = state_at(-1)
    step = lowtide.Checkpoints("run").resume(state, **options)
    assert_same(state, state_at(-1 if step is None else step))
    return step
