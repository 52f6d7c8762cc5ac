"""A loop with every kind of state. Its options are words on the command line."""

import copy
import random
import signal
import sys

import numpy
import torch
from support.jobs.rescued.mishaps import load, passing
from torch import nn


class Shadows:
    """As the EMA classes of diffusers and torch_ema are made."""

    def __init__(self, weights):
        self.shadows, self.updates = [weight.detach().clone() for weight in weights], 0

    def state_dict(self):
        return {"shadows": self.shadows, "updates": self.updates}

    def load_state_dict(self, state):
        self.shadows, self.updates = state["shadows"], state["updates"]


class Failing(torch.optim.AdamW):
    def step(self):
        passing("optimizer")
        return super().step()


def train(options=(), lines=(), seed=0):
    """`lines` are the report's. Returns all the weights at the end."""
    torch.manual_seed(0)
    data = torch.randn(48, 4)
    for set_seed in (torch.manual_seed, random.seed, numpy.random.seed):
        set_seed(seed)
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))
    optimizer = Failing(model[0].parameters())
    optimizer_2 = torch.optim.SGD(model[2].parameters(), 0.01, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.9)
    scaler = torch.amp.GradScaler("cpu", growth_interval=2)
    twin, library = copy.deepcopy(model), Shadows(model.parameters())
    listed = [weight.detach().clone() for weight in model.parameters()]
    named = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    noise, dice = torch.Generator().manual_seed(seed), numpy.random.default_rng(seed)
    workers = 2 * ("workers" in options)
    loader = torch.utils.data.DataLoader(data, 4, shuffle=True, num_workers=workers)

    for epoch in range(load(lines), 3):  # noqa: B007 - it is saved
        for batch in loader:
            for half in batch.chunk(2):
                jitter = random.random() + numpy.random.rand() + dice.random()
                outputs = model(half + jitter * torch.randn(2, 4, generator=noise))
                passing("forward")
                scaler.scale(outputs.square().mean()).backward()
            scaler.step(optimizer)
            passing("between")
            scaler.step(optimizer_2)
            scaler.update()
            scheduler.step()
            model.zero_grad()
            library.updates += 1
            for n, averages in enumerate(
                (twin.parameters(), library.shadows, named.values(), listed)
            ):
                for average, weight in zip(averages, model.parameters(), strict=True):
                    average.data.lerp_(weight.data, 0.1 * (n + 1))
            listed[0].mul_(passing("average") or 1)
        if "validates" in options:
            validate(model, listed, options)
    return [*model.parameters(), *twin.parameters(), *library.shadows, *listed, *named.values()]


@torch.no_grad()
def validate(model, averages, options):
    def exchange():
        for weight, average in zip(model.parameters(), averages, strict=True):
            passing("exchange")
            weight.data, average.data = average.data, weight.data

    backup = {} if "exchanges" in options else copy.deepcopy(model.state_dict())
    if "exchanges" in options:
        exchange()
    for weight, average in zip(model.parameters(), averages, strict=True):
        if backup:
            weight.data.copy_(average)
    if "forgets" in options:
        backup = None
    for _ in range(8):
        model.eval()(torch.ones(4))
        passing("validation")
    exchange() if "exchanges" in options else model.load_state_dict(backup)
    model.train()


if __name__ == "__main__":
    if "handler" in sys.argv:
        signal.signal(signal.SIGTERM, lambda *_: print("handled") or sys.exit(3))
    train(sys.argv)
