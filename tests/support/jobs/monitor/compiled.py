"""Prints what torch.compile made of a few functions that cross the probe's hooks."""

import io

import lowtide
import torch
from torch._dynamo.utils import counters
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.Adam(model.parameters())
loader = DataLoader(TensorDataset(torch.randn(8, 4)), batch_size=2)


@torch.compile(backend="aot_eager", fullgraph=True)
def forward(inputs):
    with lowtide.phase("forward"):
        return model(inputs).square().mean()


@torch.compile(backend="aot_eager")
def step(inputs):
    model(inputs).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


@torch.compile(backend="aot_eager")
def epoch():
    for (inputs,) in loader:
        model(inputs).sum().backward()
    torch.save(model.weight * 2, io.BytesIO())


for (batch,) in loader:
    forward(batch).backward()
    step(batch)
epoch()
print("breaks", sum(counters["graph_break"].values()), "graphs", counters["stats"]["unique_graphs"])
print(model.weight.tolist())
