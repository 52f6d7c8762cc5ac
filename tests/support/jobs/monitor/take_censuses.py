"""Runs `job.py` in each given folder, in a fork of its own, and writes its last census there.

A folder's `census` file says which kind to take. See support/causes/holder_shapes.py.
"""

import builtins
import collections
import functools
import gc
import itertools
import json
import os
import runpy
import sys
import traceback
from pathlib import Path

import torch
from lowtide.probe.census.runner import CensusContext, take_census


def steps():
    kind = Path("census").read_text()
    for step in range(1, 25):
        yield step
        if step in (1, 8, 16, 24):
            roots = [("dataset", sys.modules["__main__"].dataset)] if kind == "worker" else []
            context = CensusContext(
                "batch" if roots else "step", step * (kind != "no steps"), set(), roots
            )
            is_deep = kind in ("deep", "garbage") and step == 24
            census = take_census(context, seconds=60, deep=is_deep, room=1 << 30)
            Path("census.json").write_text(json.dumps(census))


def run_job():
    model = torch.nn.Linear(4, 1)

    def loss():
        value = model(torch.ones(4)).sum()
        value.backward()
        return value

    vars(builtins).update(
        {module.__name__: module for module in (collections, functools, itertools, torch)},
        steps=steps,
        loss=loss,
        block=lambda: torch.ones(1 << 18),
    )
    sys.path.insert(0, os.getcwd())
    runpy.run_path(os.path.abspath("job.py"), {"model": model}, "__main__")


torch.set_num_threads(1)
gc.collect()
gc.disable()
for folder in sys.argv[1:]:
    if os.fork() == 0:
        os.chdir(folder)
        try:
            run_job()
        except Exception:
            Path("census.json").write_text(json.dumps({"fault": traceback.format_exc()}))
        os._exit(0)
    os.wait()
