"""Training that leaks, for --rescue and --restart. The first argument names the job."""

import os
import shutil
import sys
import time

import lowtide
import torch
from torch import nn

MiB = 2**20
kept = []


def leak(mib):
    kept.append(b"x" * int(mib * MiB))


class Training:
    def __init__(self, seed=0):
        if seed is not None:
            torch.manual_seed(seed)
        torch.set_num_threads(1)
        layers = nn.Linear(8, 32), nn.BatchNorm1d(32), nn.Dropout(), nn.Linear(32, 1)
        self.model = nn.Sequential(*layers)
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 7, 0.9)
        self.state = dict(vars(self))

    def step(self, batch=None):
        batch = torch.randn(16, 8) if batch is None else batch
        self.optimizer.zero_grad()
        self.model(batch).square().mean().backward()
        self.optimizer.step()
        self.scheduler.step()
        time.sleep(0.02)

    def epochs(self):
        loader = torch.utils.data.DataLoader(torch.randn(160, 8), 16, shuffle=True)
        while True:
            yield from loader


def resumable(steps, mib, resume="resume", seed="0"):
    training = Training(None if seed == "none" else int(seed))
    if resume == "forget":
        shutil.rmtree("checkpoints", ignore_errors=True)
    checkpoints = lowtide.Checkpoints("checkpoints")
    first = checkpoints.resume(training.state) if resume == "resume" else 0
    for step in range(first or 0, int(steps)):
        training.step()
        leak(float(mib))
        if lowtide.should_stop():
            checkpoints.save(step + 1, training.state)
            lowtide.stop()
    print(lowtide.sha256(training.model))


def periodic(steps, mib, resume="resume"):
    """Knows nothing of lowtide, and saves at every tenth step."""
    training, first = Training(None if resume == "only_pretrained" else 0), 0
    if resume == "only_pretrained":  # the head is drawn anew at each start
        torch.manual_seed(0)
        training.model[0].load_state_dict(nn.Linear(8, 32).state_dict())
    if resume == "resume" and os.path.exists("last.pt"):
        saved = torch.load("last.pt")
        for name, part in training.state.items():
            part.load_state_dict(saved[name])
        torch.set_rng_state(saved["generator"])
        first = saved["step"] + 1
    for step in range(first, int(steps)):
        training.step()
        leak(float(mib))
        if step % 10 == 0:
            state = {name: part.state_dict() for name, part in training.state.items()}
            torch.save({**state, "step": step, "generator": torch.get_rng_state()}, "last.pt")
    print(training.model[0].weight.sum().item())


def unchanged(mib="2"):
    training = Training()
    try:
        for batch in training.epochs():
            training.step(batch)
            leak(float(mib))
    finally:
        print("cleaned up")


def awkward_models():
    """Two wrapped models, a frozen teacher, a copy, a weight of no module, and no loader."""
    import copy

    class Maker(nn.Sequential):
        def forward(self, noise):
            return nn.ReLU()(super().forward(noise))  # a module that is made in a compiled graph

    maker = torch.compile(Maker(nn.Linear(4, 4), nn.Linear(4, 2)), backend="eager", fullgraph=True)
    critic = nn.DataParallel(copy.deepcopy(nn.Linear(2, 1)))
    teacher, average = nn.Linear(4, 4), copy.deepcopy(critic)
    scale = torch.ones(3, requires_grad=True)
    optimizers = [
        torch.optim.Adam([*maker.parameters(), scale]),
        torch.optim.SGD(critic.parameters(), momentum=0.9),
    ]
    while average:
        (critic(maker(teacher(torch.ones(4)))) * scale).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
        leak(2)
        time.sleep(0.02)


def sharpness_aware(source):
    """In the middle of each step, the weights are not those to keep."""
    model = nn.Linear(1, 1)
    nn.init.zeros_(model.bias)
    optimizer = torch.optim.SGD([model.weight, model.bias], lr=0)
    steps = range(10**6)
    for _ in torch.utils.data.DataLoader(steps) if source == "loader" else steps:
        for shift in (100, -100):
            model(torch.ones(1)).backward()
            model.bias.data += shift
            leak(1)
            time.sleep(0.01)
        optimizer.step()


def sharded():
    from support.cpu_fsdp import fully_shard

    torch.distributed.init_process_group("gloo")
    model = fully_shard(nn.Linear(8, 8), mesh=torch.distributed.init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.SGD(model.parameters())
    while True:
        model(torch.ones(8)).sum().backward()
        optimizer.step()
        leak(2)
        time.sleep(0.02)


def ignores_the_stop():
    training = Training()
    while True:
        training.step()
        leak(2)
        lowtide.should_stop()


def sudden():
    training = Training()
    for step in range(10**6):
        training.step()
        if step == 5:
            leak(500 - resident())
            leak(25)


def levelling(top):
    training = Training()
    while resident() < float(top):
        training.step()
        leak(0.5)
    for _ in range(100):
        training.step()


def resident():
    with open("/proc/self/statm") as file:
        _, pages, backed, *_ = map(int, file.read().split())
    return (pages - backed) * os.sysconf("SC_PAGE_SIZE") / MiB


def ranks(steps):
    """Only rank 1 leaks, and only rank 0 saves, slowly."""
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    training = Training()
    step = 0
    if os.path.exists("last.pt"):
        saved = torch.load("last.pt")
        training.model.load_state_dict(saved["model"])
        step = saved["step"]
    while step < int(steps):
        training.step()
        step += 1
        leak(4 * rank)
        if lowtide.should_stop():
            print(f"stop {step}\n", end="", flush=True)
            if rank == 0:
                time.sleep(2)
                torch.save({"model": training.model.state_dict(), "step": step}, "last.pt")
            lowtide.stop()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
