"""Where the callback for transformers' `Trainer` stops."""

import os
from pathlib import Path

import pytest
import torch
import transformers
from lowtide.integrations.transformers import SaveAndStop
from support.frameworks import language_model, run_sample
from torch.optim.optimizer import register_optimizer_step_post_hook


def train(alarm, alarm_at_step, **settings):
    class Other(transformers.TrainerCallback):
        def on_optimizer_step(self, args, state, control, **_):
            alarm.is_on = state.global_step + 1 >= alarm_at_step

        def on_save(self, args, state, control, **_):
            Path(f"run/checkpoint-{state.global_step}/extra").touch()

    rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (32, 4))]
    args = transformers.TrainingArguments("run", num_train_epochs=2, use_cpu=True, **settings)
    data = {"train_dataset": rows, "eval_dataset": rows[:1]}
    transformers.Trainer(language_model(), args, callbacks=[SaveAndStop(), Other()], **data).train()


EVERY_STEP = {"eval_strategy": "steps", "eval_steps": 1}


@pytest.mark.parametrize(
    ("settings", "alarm_at_step", "stops_at_step"),
    [
        ({}, 2, 2),
        ({"eval_strategy": "epoch"}, 4, 5),
        ({"eval_strategy": "steps", "eval_steps": 2}, 2, 3),
        ({**EVERY_STEP, "save_strategy": "best", "metric_for_best_model": "loss"}, 3, 4),
    ],
)
def test_trainer_stops_after_a_whole_checkpoint(alarm, settings, alarm_at_step, stops_at_step):
    with pytest.raises(SystemExit, match="75"):
        train(alarm, alarm_at_step, **settings)
    newest = max(Path("run").iterdir())
    assert newest.name == f"checkpoint-{stops_at_step}"
    assert {"optimizer.pt", "trainer_state.json", "extra"} <= set(os.listdir(newest))


def test_trainer_may_finish_its_last_step(alarm):
    train(alarm, 8, save_strategy="no")
    assert os.listdir("run") == []


def test_a_trainer_that_could_not_resume_is_refused_at_once(alarm):
    with pytest.raises(ValueError, match="save_only_model"):
        train(alarm, 99, save_only_model=True)


def test_the_trainer_sample_saves_when_asked_and_then_resumes(alarm):
    alarm.is_on = True
    with pytest.raises(SystemExit, match="75"):
        run_sample("`Trainer`")
    alarm.is_on = False
    steps = []
    with register_optimizer_step_post_hook(lambda *_: steps.append(None)):
        trainer = run_sample("`Trainer`")["trainer"]
    assert (len(steps), trainer.state.global_step) == (2, 3)
