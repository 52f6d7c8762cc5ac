"""accelerate and `save_pretrained` on two ranks."""

import os
import socket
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


def _run_rank(rank, work):
    os.environ["RANK"] = os.environ["LOCAL_RANK"] = str(rank)
    training = Training()
    work(training, training.accelerator)
    training.accelerator.wait_for_everyone()


@pytest.fixture
def on_two_ranks(fork_server):
    """Gives the ranks the environment that a launcher would."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    env |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    return lambda work: fork_server.call_each(_run_rank, [(0, work), (1, work)], env=env)


def fail_a_second_save_on_rank_1(training, accelerator):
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


def test_ranks_commit_together_or_not_at_all(on_two_ranks):
    on_two_ranks(fail_a_second_save_on_rank_1)
    assert sorted(os.listdir()) == ["state", "tmp"]
    assert {"random_states_0.pkl", "random_states_1.pkl"} <= set(os.listdir("state"))


def save_on_rank_0_alone(training, accelerator):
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


def test_one_rank_saves_alone_only_with_main_process_only(on_two_ranks):
    on_two_ranks(save_on_rank_0_alone)
    assert sorted(os.listdir()) == ["alone", "tmp"]


def export_whole_and_sharded(_, accelerator):
    save_pretrained(model := language_model(), f"export-{accelerator.process_index}")
    fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (2,)))
    with pytest.raises(lowtide.UnsupportedError, match="sharded over ranks"):
        save_pretrained(model, "sharded")


def test_only_rank_0_exports_and_a_sharded_model_is_refused(on_two_ranks):
    on_two_ranks(export_whole_and_sharded)
    assert sorted(os.listdir()) == ["export-0", "tmp"]
