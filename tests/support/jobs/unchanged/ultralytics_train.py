"""Ultralytics: a detector that is cut off after two epochs, and resumed."""

import sys
from pathlib import Path

import torch
import true_counts
from support.jobs.tiny_detection import stay_offline, write_dataset, write_model

stay_offline()

import ultralytics  # noqa: E402


class CutOffError(Exception):
    pass


def counting(model):
    model.add_callback("on_train_epoch_start", lambda _: true_counts.note("epoch"))
    model.add_callback("on_val_start", lambda _: true_counts.note("validation"))
    model.add_callback("on_model_save", lambda _: true_counts.note("save"))
    model.add_callback("on_train_batch_end", lambda _: true_counts.note_step())
    return model


def cut_off(trainer):
    if trainer.epoch == 1 and not true_counts.RESCUED_TO:
        raise CutOffError


def note_reading(event, details):
    """Ultralytics has no callback for a load, nor for the rewriting of its files at the end."""
    if event == "open" and str(details[0]).endswith(".pt") and details[1] == "r":
        true_counts.note("load")


write_dataset(images=12, size=32)
write_model()
sys.addaudithook(note_reading)
torch.manual_seed(0)
first = counting(ultralytics.YOLO("tiny.yaml", task="detect"))
first.add_callback("on_model_save", cut_off)
offline = {"device": "cpu", "pretrained": False, "plots": False, "amp": False}
epochs = true_counts.FOREVER if true_counts.RESCUED_TO else 3
try:
    with true_counts.reloading_if_stopped(lambda: (first.trainer.model, first.trainer.optimizer)):
        first.train(
            data="data.yaml", project=Path.cwd(), epochs=epochs, imgsz=32, batch=3, nbs=6, **offline
        )
except CutOffError:
    resumed = counting(ultralytics.YOLO(first.trainer.last))
    resumed.train(resume=True)
    true_counts.counts["save"] += 2  # last.pt and best.pt once more, without their optimizer
    true_counts.write(resumed.trainer.model)
