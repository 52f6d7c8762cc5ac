"""What a census says of models and checkpoints in a job that has taken no step."""

import json
import subprocess
import sys

JOB = """
import copy, json, torch
from torch import nn
from lowtide.probe.census.runner import CensusContext, take_census

def census(moment="peak", *loaded):
    result = take_census(CensusContext(moment, 0, set(), [("", x) for x in loaded]), seconds=30)
    fields = "repeated", "checkpoint"
    sums = {f: sum(holder.get(f, 0) for holder in result["holders"]) >> 20 for f in fields}
    print(json.dumps({**sums, "building": bool(result.get("origin"))}))

layer = nn.Linear(2048, 2048, bias=False)
first = nn.Sequential(layer, copy.deepcopy(layer))
sharing = nn.Sequential(*first)
tuned = nn.Sequential(copy.deepcopy(layer), nn.Linear(2048, 2048, bias=False))
census()
again = copy.deepcopy(first)
census()
data, weights = {"images": torch.ones(4096, 1024)}, {"0.weight": torch.ones(4096, 1024)}
census("load", data, weights)
census()
part = nn.Linear(4, 4)
census()
"""


def test_equal_models_and_a_checkpoint_that_waits_for_its_model_are_seen():
    output = subprocess.run([sys.executable, "-c", JOB], check=True, stdout=subprocess.PIPE).stdout
    distinct, repeated, loaded, waiting, building = map(json.loads, output.splitlines())
    assert (distinct["repeated"], repeated["repeated"]) == (0, 32)
    assert (repeated["checkpoint"], loaded["checkpoint"]) == (0, 16)
    assert (waiting["building"], building["building"]) == (False, True)
