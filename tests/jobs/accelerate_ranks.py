"""One of two ranks that save with accelerate and save_pretrained. It checks itself."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import lowtide
import pytest
import torch
from accelerate import Accelerator
from cpu_fsdp import fully_shard
from lowtide.integrations import _ranks
from lowtide.integrations.accelerate import add_hooks
from lowtide.integrations.transformers import save_pretrained

sys.path.append(str(Path(__file__).parent.parent))
from frameworks import language_model

accelerator = Accelerator(cpu=True)
torch.manual_seed(accelerator.process_index)
model = torch.nn.Linear(4, 4)
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))


def step():
    optimizer.zero_grad()
    accelerator.backward(model(torch.randn(4)).square().sum())
    optimizer.step()
    return lowtide.sha256(model)


def fail_on_rank_1(*_):
    if not accelerator.is_main_process:
        raise OSError("the disk is full")


add_hooks(accelerator)
step()
accelerator.save_state("state")
expected = step()
with (
    accelerator.register_save_state_pre_hook(fail_on_rank_1),
    pytest.raises((OSError, lowtide.Error), match="the disk is full"),
):
    accelerator.save_state("state")
for load_state in (accelerator.load_state, lambda path: Accelerator.load_state(accelerator, path)):
    load_state("state")
    assert step() == expected

_ranks._PATIENCE = timedelta(seconds=0.1)
if accelerator.is_main_process:
    with pytest.raises(ValueError, match="main_process_only=True"):
        accelerator.save_state("alone")
add_hooks(accelerator, main_process_only=True)
if accelerator.is_main_process:
    accelerator.save_state("alone")
accelerator.wait_for_everyone()
accelerator.load_state("alone")
assert lowtide.sha256(model) == expected

save_pretrained(language := language_model(), f"export-{accelerator.process_index}")
fully_shard(language, mesh=torch.distributed.init_device_mesh("cpu", (2,)))
with pytest.raises(lowtide.UnsupportedError, match="sharded over ranks"):
    save_pretrained(language, "sharded")
accelerator.wait_for_everyone()
os._exit(0)  # gloo's threads may abort an orderly exit
