"""Counts each job's phases independently of lowtide, which none of the jobs here imports.

With no argument a job trains, resumes, and writes what its framework counted to counts-RANK.json.
Given a folder, it leaks until it is stopped, and then loads the files that it finds there.
"""

import contextlib
import copy
import hashlib
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

import torch

os.environ.update(HF_HUB_OFFLINE="1", GLOO_SOCKET_IFNAME="lo")
torch.set_num_threads(1)

RESCUED_TO = Path(sys.argv[1]) if sys.argv[1:] else None
FOREVER = 10**5
_LEAK_PER_SECOND = 64 << 20
_MOST_PER_STEP = 12 << 20

counts = Counter()
_leaked = []
_last_step = time.monotonic()


def note(event):
    counts[event] += 1


def note_step(*, leaks=True):
    """The leak goes by the clock, so it is no steeper on a fast machine."""
    global _last_step
    note("step")
    if RESCUED_TO:
        time.sleep(0.02)
        size = min((time.monotonic() - _last_step) * _LEAK_PER_SECOND, _MOST_PER_STEP)
        _leaked.append(b"x" * int(size * leaks))
        _last_step = time.monotonic()


def write(model, rank=0):
    weights = hashlib.sha256()
    for tensor in model.state_dict().values():
        weights.update(tensor.numpy().tobytes())
    Path(f"counts-{rank}.json").write_text(json.dumps({**counts, "weights": weights.hexdigest()}))


@contextlib.contextmanager
def reloading_if_stopped(find_trained, rank=0):
    """Wipes the model and the optimizer, and checks that the files bring both back."""
    try:
        yield
    except SystemExit:
        _leaked.clear()
        model, optimizer = find_trained()
        before = copy.deepcopy([model.state_dict(), optimizer.state_dict()["state"]])
        assert before[1]
        for weight in model.parameters():
            weight.data.zero_()
        optimizer.state.clear()
        model.load_state_dict(torch.load(RESCUED_TO / "model.pt"))
        optimizer.load_state_dict(torch.load(RESCUED_TO / "optimizer.pt"))
        after = [model.state_dict(), optimizer.state_dict()["state"]]
        torch.testing.assert_close(after, before, rtol=0, atol=0)
        note("reloaded")
        write(model, rank)
        raise
