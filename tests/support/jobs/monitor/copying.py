"""Jobs that copy their weights, in the shapes of public bug reports.

`# culprit` marks the line that the report must give. With a second argument, a job follows the
report's remedy instead. Each prints a digest of its results, which the remedy must not change.
"""

import copy
import functools
import io
import sys
import time

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(0)
torch.set_num_threads(1)
MENDED = len(sys.argv) > 2
if MENDED:
    import lowtide


class Net(nn.Module):
    """160 MiB of tables, so a step is cheap. malloc maps each afresh, and returns it when freed."""

    is_endless = False  # so that it passes any limit while it is being built

    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList()
        for _ in range(30 if self.is_endless else 4):
            self.tables.append(nn.Embedding(10240, 1024, sparse=True, _weight=rows()))
            time.sleep(0.3 * self.is_endless)

    def forward(self, tokens):
        return sum(table(tokens) for table in self.tables)


def rows():
    return torch.rand(10240, 1) * torch.linspace(-1, 1, 1024)


def tokens(batches=4):
    return DataLoader(torch.arange(2 * batches), batch_size=2, generator=torch.Generator())


def train(model, optimizer, batches=4):
    for batch in tokens(batches):
        model.train()(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        time.sleep(0.03)


def trained():
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=100)
    train(model, optimizer)
    return model, optimizer


@torch.no_grad()
def score(model):
    total = 0.0
    for batch in tokens():
        total += model.eval()(batch).float().sum().item()
        time.sleep(0.03)
    return total


def digest(weights):
    return [(name, t.dtype, t[:8].double().sum().item()) for name, t in sorted(weights.items())]


# Saves


def cast_inline():
    model, _ = trained()
    if MENDED:
        lowtide.save(model.state_dict(), "half.pt", dtype=torch.float16)
    else:
        torch.save(
            {name: weight.half() for name, weight in model.state_dict().items()},  # culprit
            "half.pt",
        )
    return digest(torch.load("half.pt", mmap=True))


def gather_state(model, dtype):
    state = model.state_dict()
    for name in list(state):
        weight = state[name].detach().to(dtype)  # culprit of cast_in_a_helper
        state[name] = weight
    return state


def write(state, path):
    save_file(state, path)


def cast_in_a_helper():
    model, _ = trained()
    if MENDED:
        lowtide.save(model.state_dict(), "out.safetensors", dtype=torch.bfloat16)
    else:
        write(gather_state(model, torch.bfloat16), "out.safetensors")
    return digest(load_file("out.safetensors"))


def model_in_a_checkpoint():
    model, _ = trained()
    loss = torch.ones(())
    if MENDED:
        lowtide.save({"loss": loss, "model": model.state_dict()}, "last.pt")
    else:
        checkpoint = {
            "loss": loss.clone(),
            "model": copy.deepcopy(model.state_dict()),  # culprit
        }
        torch.save(checkpoint, "last.pt")
    return digest(torch.load("last.pt", mmap=True)["model"])


def through_a_buffer():
    model, _ = trained()
    if MENDED:
        lowtide.save(model.state_dict(), "last.pt")
    else:
        buffer = io.BytesIO()
        torch.save(model.state_dict(), buffer)  # culprit
        with open("last.pt", "wb") as file:
            file.write(buffer.getbuffer())
    return digest(torch.load("last.pt", mmap=True))


def export_of_averages():
    model = Net()
    shadow = [weight.detach() * 0.5 for weight in model.parameters()]
    train(model, torch.optim.SGD(model.parameters(), lr=100))
    if MENDED:
        lowtide.save(model, "backup.pt")
    else:
        stash = [weight.detach().clone() for weight in model.parameters()]  # culprit
    for weight, average in zip(model.parameters(), shadow, strict=True):
        weight.data.copy_(average)
    if MENDED:
        lowtide.save(model.state_dict(), "ema.safetensors", dtype=torch.bfloat16)
        lowtide.load("backup.pt", into=model)
    else:
        save_file({k: v.bfloat16() for k, v in model.state_dict().items()}, "ema.safetensors")
        for weight, kept in zip(model.parameters(), stash, strict=True):
            weight.data.copy_(kept)
    return digest(load_file("ema.safetensors")), digest(model.state_dict())


def fused_export():
    model, _ = trained()
    weights = list(model.state_dict().values())
    if MENDED:
        lowtide.save({"qkv": lowtide.concat(weights)}, "fused.safetensors")
    else:
        fused = {"qkv": torch.cat(list(model.state_dict().values()))}  # culprit
        save_file(fused, "fused.safetensors")
    return digest(load_file("fused.safetensors"))


def copied_while_swapped():
    model, _ = trained()
    for weight in model.parameters():
        weight.data.neg_()
    if MENDED:
        lowtide.save(model, "other.pt")
    else:
        other = copy.deepcopy(model.state_dict())  # culprit
    for weight in model.parameters():
        weight.data.neg_()
    if not MENDED:
        torch.save(other, "other.pt")
    return digest(torch.load("other.pt", mmap=True))


# Loads


def kept_checkpoint():
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=100)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3}
    torch.save(state, "last.pt")
    del state
    if MENDED:
        into = {"epoch": None, "model": model, "optimizer": optimizer}
        checkpoint = lowtide.load("last.pt", into=into)
    else:
        checkpoint = torch.load("last.pt", map_location="cpu")  # culprit
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
    epoch = checkpoint["epoch"] + 1
    train(model, optimizer)
    return epoch, digest(model.state_dict())


def loaded_inline():
    model = Net()
    torch.save(model.state_dict(), "last.pt")
    if MENDED:
        model.load_state_dict(torch.load("last.pt", mmap=True))
    else:
        model.load_state_dict(torch.load("last.pt"))  # culprit
    train(model, torch.optim.SGD(model.parameters(), lr=100))
    return digest(model.state_dict())


# Validations


class Averages:
    def __init__(self, model):
        self.model = model
        self.shadow = {name: weight.data * 0.5 for name, weight in model.named_parameters()}
        self.backup = {}

    def apply(self):
        for name, weight in self.model.named_parameters():
            if MENDED:
                self.backup[name] = weight.data
                weight.data = self.shadow[name]
            else:
                self.backup[name] = weight.data.clone()  # culprit of swapped_averages
                weight.data = self.shadow[name].clone()

    def restore(self):
        for name, weight in self.model.named_parameters():
            weight.data = self.backup[name]
        self.backup = {}


def swapped_averages():
    model = Net()
    ema = Averages(model)
    train(model, torch.optim.SGD(model.parameters(), lr=100))
    ema.apply()
    result = score(model)
    ema.restore()
    return result, digest(model.state_dict()), digest(ema.shadow)


def backup_with_no_average():
    model, _ = trained()
    if MENDED:
        lowtide.save(model, "backup.pt")
    else:
        original = copy.deepcopy(model.state_dict())  # culprit
    for weight in model.parameters():
        weight.data.round_(decimals=1)
    result = score(model)
    if MENDED:
        lowtide.load("backup.pt", into=model)
    else:
        model.load_state_dict(original)
    return result, digest(model.state_dict())


def gathered_and_joined():
    model = nn.Embedding(128, 2**19 // 4)
    train(model, torch.optim.SGD(model.parameters(), lr=1), batches=2)
    outputs = []
    with torch.inference_mode():
        for batch in tokens(64):
            logits = model.eval()(batch).repeat(1, 3)
            if MENDED:
                outputs.append(logits.argmax(-1))
            else:
                outputs.append(logits)  # culprit
            time.sleep(0.02)
        return (torch.cat(outputs) if MENDED else torch.cat(outputs).argmax(-1)).tolist()


def gradients_left_on():
    model = nn.Sequential(nn.Embedding(16, 2**16), *(nn.Tanh() for _ in range(12)))
    train(model, torch.optim.SGD(model.parameters(), lr=1))
    total = 0.0
    with torch.set_grad_enabled(not MENDED):
        for batch in DataLoader(torch.arange(256) % 16, batch_size=40):
            time.sleep(0.05)
            output = model(batch)  # culprit
            total += output.sum().item()
    return total


def build_frozen():
    return Net().requires_grad_(False)


def reloaded_to_validate():
    encoder, head = build_frozen(), nn.Linear(1024, 1)
    torch.save(encoder.state_dict(), "encoder.pt")
    train(nn.Sequential(encoder, head), torch.optim.SGD(head.parameters(), lr=1e-3))
    if MENDED:
        with lowtide.validation(encoder):
            return score(encoder)
    second = build_frozen()  # culprit
    second.load_state_dict(torch.load("encoder.pt", mmap=True))
    return score(second)


def dies_while_reloading():
    encoder, head = build_frozen(), nn.Linear(1024, 1)
    train(nn.Sequential(encoder, head), torch.optim.SGD(head.parameters(), lr=1e-3))
    Net.is_endless = True
    second = build_frozen()  # culprit
    return score(second)


# Weights that stay


def best_weights():
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=100)
    best, lowest = None if MENDED else copy.deepcopy(model.state_dict()), float("inf")
    for loss in (3, 2, 4):
        train(model, optimizer)
        if loss < lowest:
            lowest = loss
            if MENDED:
                lowtide.save(model, "best.pt")
            else:
                best = copy.deepcopy(model.state_dict())  # culprit
        torch.save(model.state_dict(), "last.pt")
    if MENDED:
        lowtide.load("best.pt", into=model)
    else:
        model.load_state_dict(best)
    return digest(model.state_dict())


def embed(batch, encoders):
    return sum(encoder(batch).sum().item() for encoder in encoders)


def deleted_encoders():
    encoder = build_frozen()
    encoder.tables[1].weight = encoder.tables[0].weight
    encoders = [encoder]  # culprit
    embed_batch = functools.partial(embed, encoders=encoders)
    condition = embed_batch(torch.arange(2))
    del encoder
    if MENDED:
        del encoders, embed_batch
    model = nn.Embedding(80, 4)
    train(model, torch.optim.SGD(model.parameters(), lr=1), batches=40)
    return condition


if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
