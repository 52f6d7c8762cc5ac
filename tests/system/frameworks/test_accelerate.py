"""accelerate's save_state and load_state, with and without the hooks."""

import os
from pathlib import Path

import lowtide
import numpy
import pytest
import torch
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration
from lowtide.integrations.accelerate import add_hooks
from support.frameworks import contents_of, language_model, run_sample
from support.tensors import assert_same, flip_bit


class Training:
    """Two models, one of them with tied weights, and all else that accelerate saves."""

    def __init__(self, seed, *, hooks, **project):
        torch.manual_seed(seed)
        self.accelerator = Accelerator(cpu=True, project_config=ProjectConfiguration(**project))
        models = [language_model(tie_word_embeddings=True), torch.nn.Linear(32, 1)]
        optimizers = [torch.optim.AdamW(m.parameters()) for m in models]
        # accelerate's own loader accepts numpy arrays.
        optimizers[1].param_groups[0]["counts"] = numpy.zeros(2, numpy.uint32)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizers[0], 1, 0.5)
        self.parts = self.accelerator.prepare(*models, *optimizers, scheduler)
        self.ema = lowtide.EMA(models[1])
        self.accelerator.register_for_checkpointing(self.ema)
        if hooks:
            add_hooks(self.accelerator)
        self.step()

    def step(self):
        first, second, *others = self.parts
        self.accelerator.backward(second(first(torch.randint(32, (2, 3))).logits).sum())
        for part in others:
            part.step()
        first.zero_grad(), second.zero_grad(), self.ema.update()
        return [lowtide.sha256(weights) for weights in (first, second, self.ema.weights())]


@pytest.mark.parametrize("safe", [True, False])
@pytest.mark.parametrize(("saver", "loader"), [(True, False), (False, True), (True, True)])
def test_training_goes_on_the_same_whoever_saves_and_loads(saver, loader, safe):
    Training(2, hooks=False).accelerator.save_state("stock", safe_serialization=safe)
    first = Training(0, hooks=saver)
    assert first.accelerator.save_state("a/b", safe_serialization=safe) == Path("a/b")
    assert contents_of("a/b").keys() == contents_of("stock").keys()
    expected = [first.step(), first.step()]

    second = Training(1, hooks=loader)
    second.accelerator.load_state("a/b")
    assert [second.step(), second.step()] == expected


def test_the_sample_resumes_in_place():
    names = run_sample("accelerate")
    accelerator, model, optimizer = names["accelerator"], names["model"], names["optimizer"]
    assert_same(lowtide.load("run/state/model.safetensors"), dict(model.cpu().state_dict()))
    model.weight.sum().backward()
    optimizer.step()
    moment = next(iter(optimizer.state.values()))["exp_avg"]
    accelerator.save_state("run/state")
    accelerator.load_state("run/state")
    assert next(iter(optimizer.state.values()))["exp_avg"] is moment


def test_stale_state_files_are_removed_and_other_files_stay():
    old = Training(0, hooks=False)
    old.accelerator.register_for_checkpointing(old.ema)
    old.accelerator.save_state("state")
    Path("state/notes").write_text("kept")
    new = Training(1, hooks=True)
    new.accelerator.save_state("state", safe_serialization=False)
    expected = new.step()

    old = Training(0, hooks=False)
    old.accelerator.load_state("state")
    assert (old.step(), Path("state/notes").read_text()) == (expected, "kept")


def test_the_job_s_own_hooks_come_first_and_join_the_commit():
    def save_last(models, weights, folder):
        torch.save(weights.pop(), Path(folder, "own.pt"))

    def load_last(models, folder):
        models.pop().load_state_dict(torch.load(Path(folder, "own.pt")))

    first, second = Training(1, hooks=True), Training(0, hooks=True)
    first.accelerator.register_save_state_pre_hook(save_last)
    second.accelerator.register_load_state_pre_hook(load_last)
    first.accelerator.save_state("state")
    expected = first.step()
    second.accelerator.load_state("state")
    assert second.step() == expected
    assert "model_1.safetensors" not in os.listdir("state")
    Path("state/model_1.safetensors").write_text("kept")
    first.accelerator.save_state("state")
    assert Path("state/model_1.safetensors").read_text() == "kept"


def test_views_of_one_weight_are_kept_in_a_torch_file():
    def prepared():
        model = torch.nn.Linear(4, 4)
        model.register_buffer("row", model.weight.detach()[0])
        accelerator = Accelerator(cpu=True)
        return accelerator, accelerator.prepare(model)

    (saver, saved), (loader, loaded) = prepared(), prepared()
    add_hooks(saver)
    saver.save_state("state")
    loader.load_state("state")
    assert_same(loaded.state_dict(), saved.state_dict())


def test_numbered_checkpoints_go_only_after_a_commit_and_count_on_after_a_resume():
    def fail(models, weights, folder):
        assert os.listdir("run/checkpoints") == ["checkpoint_1"]
        raise OSError("the disk is full")

    project = {"project_dir": "run", "automatic_checkpoint_naming": True, "total_limit": 1}
    first = Training(0, hooks=True, **project)
    first.accelerator.save_state(), first.accelerator.save_state()
    before = contents_of("run")
    with first.accelerator.register_save_state_pre_hook(fail), pytest.raises(OSError, match="full"):
        first.accelerator.save_state()
    assert (contents_of("run"), os.listdir("run")) == (before, ["checkpoints"])

    second = Training(1, hooks=True, iteration=1, **project)
    with pytest.raises(ValueError, match="checkpoint_1 exists"):
        second.accelerator.save_state()
    second.accelerator.load_state()
    second.accelerator.save_state()
    assert os.listdir("run/checkpoints") == ["checkpoint_2"]
    expected = second.step()
    third = Training(2, hooks=False, **project)
    third.accelerator.load_state()
    assert third.step() == expected


def test_another_job_s_checkpoints_are_never_pruned(monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    project = {"project_dir": "~/run", "automatic_checkpoint_naming": True, "total_limit": 1}
    first = Training(0, hooks=True, **project)
    first.accelerator.save_state(), first.accelerator.save_state()
    with pytest.raises(ValueError, match="checkpoint_1 exists"):
        Training(1, hooks=True, **project).accelerator.save_state()
    later = Training(2, hooks=True, iteration=5, **project)
    later.accelerator.save_state(), later.accelerator.save_state()
    assert sorted(os.listdir("run/checkpoints")) == ["checkpoint_1", "checkpoint_6"]
    expected = later.step()
    first.accelerator.load_state()
    assert first.step() == expected
    with pytest.raises(ValueError, match="is a URL"):
        Training(3, hooks=True).accelerator.save_state("s3://bucket/run")


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="takes an Accelerator"):
        add_hooks(torch.nn.Linear(1, 1))
    training = Training(0, hooks=True)
    with pytest.raises(ValueError, match="needs a folder"):
        training.accelerator.save_state()
    training.accelerator.save_state("state")
    flip_bit("state/model.safetensors", os.path.getsize("state/model.safetensors") - 1)
    with pytest.raises(lowtide.CorruptError, match=r"model\.safetensors"):
        training.accelerator.load_state("state")
