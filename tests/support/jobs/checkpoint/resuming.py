"""Training that uses every kind of state, for tests of an exact resume."""

import random

import lowtide
import numpy as np
import torch
from torch import nn
from torchdata.stateful_dataloader import StatefulDataLoader

STEPS = 15


def train(kind, seed, folder=None, stop_at=None):
    """Returns the step that it resumed from, and the final state unless it stopped early."""
    torch.manual_seed(0)
    data = torch.utils.data.TensorDataset(torch.randn(20, 4), torch.randn(20, 2))
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    optimizer = torch.optim.AdamW(model.parameters())
    state = {
        "model": model,
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=STEPS),
        "scaler": torch.amp.GradScaler("cpu", growth_interval=3),
        "average": torch.optim.swa_utils.AveragedModel(model),
    }
    record = {"losses": []}
    if kind == "epoch boundary":
        loader = torch.utils.data.DataLoader(data, 4, shuffle=True)
    else:
        workers = {"num_workers": 2, "multiprocessing_context": "fork"} if "workers" in kind else {}
        loader = StatefulDataLoader(data, 4, shuffle=True, **workers)
        record["loader"] = loader

    checkpoints = folder and lowtide.Checkpoints(folder)
    resumed = checkpoints and checkpoints.resume(state | record)
    step = resumed or 0
    while step < STEPS:
        for inputs, targets in loader:
            noise = random.gauss(0, 1) + np.random.normal()
            loss = (model(inputs + noise) - targets).square().mean()
            optimizer.zero_grad()
            state["scaler"].scale(loss).backward()
            state["scaler"].step(optimizer)
            state["scaler"].update()
            state["scheduler"].step()
            state["average"].update_parameters(model)
            record["losses"].append(loss.item())
            step += 1
            if step == stop_at and kind.startswith("mid"):
                break
        if step == stop_at:
            checkpoints.save(step, state | record)
            return resumed, None
    return resumed, [record["losses"], {name: value.state_dict() for name, value in state.items()}]
