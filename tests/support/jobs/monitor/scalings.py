"""Jobs for `--watch-inputs`. `scalings.py CASE...` runs the cases one after another, each with
classes named after it, and prints a digest of their results and of the generator."""

import copy
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader

IMAGES = torch.rand(24, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def encoder(name):
    """Frozen, and called through a method, as a VAE is."""

    class Codec(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = type(name, (nn.Sequential,), {})(nn.Conv2d(3, 4, 1), nn.ReLU())
            self.last = nn.Conv2d(4, 4, 1)

        def encode(self, images):
            return self.last(self.encoder(input=images))

    return Codec().eval().requires_grad_(False)


def network(name, channels=3):
    layers = nn.Conv2d(channels, 4, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout()
    return type(name, (nn.Sequential,), {})(*layers)


def learn(model, output):
    output.square().mean().backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight -= 0.01 * weight.grad
            weight.grad = None


def classify(name, for_training, for_validation, batch=4, wrap=lambda model: model):
    model = wrap(network(name))
    for _ in range(2):
        model.train()
        for images in DataLoader(IMAGES, 4):
            learn(model, model(for_training(images)))  # training
        model.eval()
        with torch.no_grad():
            for images in DataLoader(IMAGES[:8], batch):
                output = model(for_validation(images))  # validation
    return output


def signed(images):
    return images * 2 - 1


def same(images):
    return images


def diffuse(name, batches, scale_condition, reload):
    codec, model = encoder(name), network("Denoiser", 4)
    for step, images in enumerate(batches):
        latents = codec.encode(signed(images))
        condition = codec.encode(scale_condition(images))  # condition
        learn(model, model(latents + condition + torch.randn_like(latents)))
        if step % 5 == 4:
            output = pipeline(copy.deepcopy(codec) if reload else codec, model)
    return output


@torch.no_grad()
def pipeline(codec, model):
    condition = codec.encode(signed(IMAGES[:1]))  # pipeline
    for sigma in (80, 10, 1):
        output = model(condition + sigma * torch.randn_like(condition))
    return output


def other_shapes():
    """Two encoders of one class, a head on frozen features, timesteps and integers."""
    colour, depth = network("Twin"), network("Twin")
    head, timed, words = nn.Linear(64, 2), nn.Linear(1, 4), nn.Embedding(300, 4)
    everything = nn.ModuleList([colour, depth, head, timed, words])
    for images in DataLoader(IMAGES, 4):
        features = colour(signed(images)) + depth(images)
        parts = head(features.flatten(2).sigmoid()), timed(torch.rand(200, 1))
        learn(everything, sum(part.mean() for part in (*parts, words(torch.randint(2, (8, 64))))))
    everything.eval()
    with torch.no_grad():
        timed(torch.rand(200, 1) * 1000), words(torch.randint(300, (8, 64)))
        return head(colour(signed(IMAGES)).flatten(2) * 100)


def fills_in_missing_values():
    class Imputing(nn.Linear):
        def forward(self, values):
            return super().forward(values.nan_to_num())

    model = Imputing(8, 2)
    learn(model, output := model(IMAGES.where(IMAGES > 0.1, torch.nan)))
    return output


def compiled():
    """Fails if anything is compiled twice."""
    torch._dynamo.config.error_on_recompile = True
    model = network("Compiled")
    step = torch.compile(lambda images: model(images), backend="eager", fullgraph=True)
    other = network("Between")
    for images in DataLoader(IMAGES, 4):
        learn(model, step(images) + other(images))
    torch._dynamo.config.error_on_recompile = False
    wrap = lambda model: torch.compile(model, backend="eager", fullgraph=True)  # noqa: E731
    return classify("Compiled", same, signed, wrap=wrap)


def transformed():
    """Tracing, vmap and activation checkpointing, none of which may see an extra operation."""
    from torch.utils.checkpoint import checkpoint

    model = nn.Sequential(nn.Linear(8, 4), nn.Tanh())
    assert "amax" not in str(torch.jit.trace(model, IMAGES).inlined_graph)
    learn(model, checkpoint(model, IMAGES, use_reentrant=False))
    return torch.vmap(model)(IMAGES) + torch.jit.script(nn.Linear(8, 4))(IMAGES)


def with_nan(images):
    return images.where(images > 0.01, torch.nan)


CASES = {
    "loader": lambda: classify("Loader", same, signed),
    "bytes": lambda: classify("Bytes", same, lambda images: images * 255),
    "standard": lambda: classify("Standard", lambda images: (images - 0.45) / 0.22, same),
    "reloaded": lambda: diffuse("Reloaded", DataLoader(IMAGES, 2), same, reload=True),
    "live": lambda: diffuse("Live", IMAGES.split(2), same, reload=False),
    "compiled": compiled,
    "nan": lambda: classify("Broken", same, with_nan),
    # Healthy jobs
    "mended": lambda: diffuse("Mended", DataLoader(IMAGES, 2), signed, reload=True),
    "noise": lambda: classify("Noise", lambda x: x + 0.3 * torch.randn_like(x), same),
    "jitter": lambda: classify("Jitter", lambda x: x * 3 * torch.rand(()), same, batch=1),
    "bright": lambda: classify("Bright", signed, lambda x: signed(x * 0.3 + 0.7), batch=1),
    "shapes": other_shapes,
    "missing": fills_in_missing_values,
    "transformed": transformed,
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for case in sys.argv[1:]:
        print(case, CASES[case]().nansum().item(), torch.rand(()).item())
