"""accelerate and `save_pretrained` on two ranks."""

import os
from datetime import timedelta

import lowtide
import pytest
import torch
from accelerate import Accelerator
from lowtide.integrations import accelerate as integration
from lowtide.integrations.accelerate import add_hooks
from lowtide.integrations.transformers import save_pretrained
from support.cpu_fsdp import fully_shard
from support.frameworks import language_model


class Training:
    def __init__(self):
        self.accelerator = Accelerator(cpu=True)
        torch.manual_seed(self.accelerator.process_index)
        model = torch.nn.Linear(4, 4)
        optimizer = torch.optim.AdamW(model.parameters())
        self.model, self.optimizer = self.accelerator.prepare(model, optimizer)
        add_hooks(self.accelerator)
        self.step()

    def step(self):
        self.optimizer.zero_grad()
        self.accelerator.backward(self.model(torch.randn(4)).square().sum())
        self.optimizer.step()
        return lowtide.sha256(self.model)


def fail_a_second_save_on_rank_1(_rank):
    training = Training()
    accelerator = training.accelerator

    def fail(*_):
        if not accelerator.is_main_process:
            raise OSError("the disk is full")

    accelerator.save_state("state")
    expected = training.step()
    with accelerator.register_save_state_pre_hook(fail):
        with pytest.raises((OSError, lowtide.Error), match="the disk is full"):
            accelerator.save_state("state")
    accelerator.load_state("state")
    assert training.step() == expected
    Accelerator.load_state(accelerator, "state")  # the stock reader
    assert training.step() == expected
    accelerator.wait_for_everyone()


def test_ranks_commit_together_or_not_at_all(on_two_ranks):
    on_two_ranks(fail_a_second_save_on_rank_1)
    assert sorted(os.listdir()) == ["state", "tmp"]
    assert {"random_states_0.pkl", "random_states_1.pkl"} <= set(os.listdir("state"))


def save_on_rank_0_alone(_rank):
    training = Training()
    accelerator = training.accelerator
    expected = training.step()
    integration._BARRIER_TIMEOUT = timedelta(seconds=0.1)
    if accelerator.is_main_process:
        with pytest.raises(ValueError, match="main_process_only=True"):
            accelerator.save_state("alone")
    add_hooks(accelerator, main_process_only=True)
    if accelerator.is_main_process:
        accelerator.save_state("alone")
    accelerator.wait_for_everyone()
    training.step()
    accelerator.load_state("alone")
    assert lowtide.sha256(training.model) == expected
    accelerator.wait_for_everyone()


def test_one_rank_saves_alone_only_with_main_process_only(on_two_ranks):
    on_two_ranks(save_on_rank_0_alone)
    assert sorted(os.listdir()) == ["alone", "tmp"]


def export_whole_and_sharded(rank):
    accelerator = Accelerator(cpu=True)
    save_pretrained(model := language_model(), f"export-{rank}")
    fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (2,)))
    with pytest.raises(lowtide.UnsupportedError, match="sharded over ranks"):
        save_pretrained(model, "sharded")
    accelerator.wait_for_everyone()


def test_only_rank_0_exports_and_a_sharded_model_is_refused(on_two_ranks):
    on_two_ranks(export_whole_and_sharded)
    assert sorted(os.listdir()) == ["export-0", "tmp"]
