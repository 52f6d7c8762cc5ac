"""Trains a head on a frozen base, and loads the base again to validate. It needs a GPU.

The base is random, so nothing is downloaded, and any card is made to act like one of 1 GiB.
"""

import torch
from torch import nn
from torch.utils.data import DataLoader

WIDTH, DEPTH = 4096, 9


def load_base() -> nn.Module:
    torch.manual_seed(0)
    layers = (nn.Linear(WIDTH, WIDTH) for _ in range(DEPTH))
    return nn.Sequential(*layers).requires_grad_(False).cuda()


@torch.no_grad()
def validate(head: nn.Module) -> None:
    pipeline = nn.Sequential(load_base(), head)  # the mistake: the base is on the GPU already
    for inputs in DataLoader(torch.randn(32, WIDTH), batch_size=8):
        pipeline(inputs.cuda())
    print("validated")


def main() -> None:
    card = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(2**30 / card)
    base, head = load_base(), nn.Linear(WIDTH, 10).cuda()
    optimizer = torch.optim.AdamW(head.parameters())
    for inputs in DataLoader(torch.randn(256, WIDTH), batch_size=8):
        head(base(inputs.cuda())).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    validate(head)


if __name__ == "__main__":
    main()
