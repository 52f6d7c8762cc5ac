"""Two ranks under DDP or FSDP2. The second argument names a file of lines that load a rescue."""

import sys
from pathlib import Path

import torch
from support.cpu_fsdp import fully_shard
from support.gloo import exit_rank
from support.jobs.rescued.mishaps import load, passing
from torch import distributed, nn


def train(kind, lines=()):
    torch.manual_seed(0)
    data = torch.randn(96, 4)
    model = nn.Sequential(nn.Linear(4, 7), nn.Dropout(), nn.Linear(7, 1))
    if kind == "fsdp":
        wrapped = fully_shard(model, mesh=distributed.init_device_mesh("cpu", (2,)))
    else:
        wrapped = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())
    sampler = torch.utils.data.DistributedSampler(data)
    loader = torch.utils.data.DataLoader(data, 4, sampler=sampler)
    torch.manual_seed(distributed.get_rank())

    for epoch in range(load(lines), 3):
        sampler.set_epoch(epoch)
        for batch in loader:
            wrapped(batch).square().mean().backward()
            passing("forward")
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            for batch in torch.utils.data.DataLoader(torch.ones(8, 4), generator=torch.Generator()):
                distributed.all_reduce(wrapped.eval()(batch))
                passing("validation")
        wrapped.train()
    return [w.full_tensor() if kind == "fsdp" else w for w in model.state_dict().values()]


distributed.init_process_group("gloo")
if sys.argv[2:]:
    own_lines = Path(f"{sys.argv[2]}-{distributed.get_rank()}").read_text().splitlines()
    resumed, unbroken = train(sys.argv[1], own_lines), train(sys.argv[1])
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
else:
    train(sys.argv[1])
exit_rank()
