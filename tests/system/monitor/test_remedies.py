"""A remedy's own code, put where the report says, ends the finding and keeps the job's results."""

import os
import sys
from pathlib import Path

import pytest
from support.harness import problems

# Small tensors that are kept among large ones can pin the heap, which is another cause.
NO_FRAGMENTATION = {"MALLOC_MMAP_THRESHOLD_": "65536"}

JOB = """
import functools, torch, lowtide
torch.manual_seed(0)
torch.set_num_threads(1)
model = torch.nn.Linear(4, 1 << 19)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-9)
{before}
for epoch in range(10):
    with lowtide.phase("epoch"):
        for step in range(8 * epoch, 8 * epoch + 8):
            x = torch.rand(4)
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()
            {keep}
print({result}, model.weight.sum().item())
"""

# The cause; the job's parts; the code that the remedy must have; and the edit that it describes.
CASES = {
    "a sum of losses": (
        "retained-graph",
        ("total = 0", "total += 2 * model(x).tanh().mean()", "total.item()"),
        "(2 * model(x).tanh().mean()).detach()",
        ("2 * model(x).tanh().mean()", "{}"),
    ),
    "statistics in place": (
        "retained-graph",
        ("mean = torch.zeros(())", "mean.mul_(0.9).add_(model(x).tanh().mean())", "mean.item()"),
        "with torch.no_grad():",
        ("mean.mul_", "{} mean.mul_"),
    ),
    "a carried state": (
        "retained-graph",
        ("state = torch.ones(())", "state = (model(x) * state).tanh().max()", "state.item()"),
        "state = state.detach()",
        (".max()", ".max(); {}"),
    ),
    "views": (
        "retained-objects",
        ("kept = []", "kept.append(model(x).detach()[:2])", "torch.cat(kept).sum().item()"),
        "model(x).detach()[:2].clone()",
        ("model(x).detach()[:2]", "{}"),
    ),
    "a cache": (
        "retained-objects",
        (
            "@functools.cache\ndef table(n): return torch.full([1 << 19], n / 2)",
            "last = table(step)[0].item()",
            "last",
        ),
        "@functools.lru_cache(maxsize=4)",
        ("@functools.cache", "{}"),
    ),
    "hooks": (
        "retained-objects",
        ("", "handle = model.register_forward_hook(lambda *_, y=torch.ones(1 << 19): None)", "0"),
        "handle.remove()",
        (": None)", ": None); {}"),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_remedy_works_as_written(watch, name):
    cause, (before, keep, result), code, (old, new) = CASES[name]
    source = JOB.format(before=before, keep=keep, result=result)
    Path("job.py").write_text(source)
    run = watch(sys.executable, "job.py", env=os.environ | NO_FRAGMENTATION)
    [finding] = problems(run.report)
    assert finding["cause"] == cause
    assert f"`{code}`" in finding["remedy"]

    lines = source.splitlines()
    at = int(finding["location"].rpartition(":")[2]) - 1
    assert finding["source"] == lines[at].strip()
    assert old in lines[at]
    lines[at] = lines[at].replace(old, new.format(code))
    Path("job.py").write_text("\n".join(lines))
    mended = watch(sys.executable, "job.py", env=os.environ | NO_FRAGMENTATION)
    assert problems(mended.report) == []
    assert mended.stdout == run.stdout
