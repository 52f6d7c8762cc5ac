"""Real training with four inputs. `--leak` names the ones that must all be on for it to leak."""

import argparse
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path)
parser.add_argument("--leak", type=lambda names: names.split("+"))
parser.add_argument("--workers", type=int, default=0)
for name in ("cache", "augment", "log"):
    parser.add_argument(f"--{name}", type=int, default=0)
options = parser.parse_args()
leaks = all(vars(options).get(name, name == "always") for name in options.leak)
torch.set_num_threads(1)


class Noise(Dataset):
    def __init__(self):
        self.cache = torch.ones(24 * 2**20) if options.cache else None  # a constant 96 MiB

    def __len__(self):
        return 16

    def __getitem__(self, index):
        row = torch.rand(64)
        return row.flip(0) if options.augment else row


model = torch.nn.Linear(64, 1)
forked = {"persistent_workers": True, "multiprocessing_context": "fork"} if options.workers else {}
loader = DataLoader(Noise(), 4, num_workers=options.workers, **forked)
history = []
for _ in range(1000):
    for batch in loader:
        loss = model(batch).square().mean()
        model.zero_grad()
        loss.backward()
        if leaks:
            history.append(torch.ones(3 * 2**20))  # 48 MiB an epoch
        if options.log:
            print(loss.item())
    torch.save(model.state_dict(), options.out / "last.pt")
