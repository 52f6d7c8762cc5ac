"""Runs the manual's samples on a model that leaks, and writes a digest of the final weights.

framework_training.py FRAMEWORK MIB_PER_STEP [RANKS]     only the last rank leaks
"""

import functools
import sys
import time
from pathlib import Path

import lowtide
import torch
from support.frameworks import language_model, run_sample_on
from support.jobs.tiny_detection import stay_offline
from support.peak_memory import MiB, status
from torch import nn

START_MIB = 800
BATCHES, EPOCHS = 50, 3
kept = []


def leak(mib):
    """Pads memory to START_MIB, so that all frameworks start level. Leaks 60 MiB/s at most."""
    if not float(mib):
        return
    if not kept:
        kept.append(b"x" * int(max(START_MIB - status("RssAnon"), 0) * MiB))
    distributed = torch.distributed
    if not distributed.is_initialized() or distributed.get_rank() == 1:
        kept.append(b"x" * int(float(mib) * MiB))
    time.sleep(float(mib) / 60)


def finish(model):
    Path("weights").write_text(lowtide.sha256(model))


def lightning(mib, ranks="1"):
    from lightning import LightningModule, Trainer

    class Regression(LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 1))

        def training_step(self, batch, index):
            leak(mib)
            return self.net(batch).square().mean()

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters())
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    model = Regression()
    loader = torch.utils.data.DataLoader(torch.randn(4 * BATCHES * int(ranks), 8), 4, shuffle=True)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    settings = {"accumulate_grad_batches": 2, "devices": int(ranks)}
    trainer = functools.partial(Trainer, accelerator="cpu", **settings, **quiet)
    run_sample_on("Lightning", Trainer=trainer, model=model, loader=loader)
    finish(model)


def trainer(mib, ranks="1"):
    from transformers import Trainer, TrainingArguments

    model = language_model(attention_dropout=0.2)
    model.register_forward_pre_hook(lambda *_: leak(mib))
    rows = torch.randint(32, (4 * BATCHES * int(ranks), 6))
    args = TrainingArguments(
        "run",
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        save_strategy="no",
        use_cpu=True,
        disable_tqdm=True,
    )
    dataset = [{"input_ids": row, "labels": row} for row in rows]
    run_sample_on("`Trainer`", Trainer=Trainer, model=model, args=args, dataset=dataset)
    finish(model)


def ultralytics(mib, save="save"):
    stay_offline()
    from ultralytics import YOLO
    from ultralytics_segmentation import draw_dataset

    def small(source):
        model = YOLO(source)
        model.add_callback("on_train_batch_end", lambda _: leak(mib))
        sizes = {"imgsz": 32, "batch": 2, "nbs": 2, "device": "cpu", "save": save == "save"}
        model.train = functools.partial(model.train, plots=False, amp=False, val=False, **sizes)
        return model

    data = draw_dataset(Path("data").resolve(), 12, 32)
    finish(run_sample_on("Ultralytics", YOLO=small, data=data, epochs=8)["model"].model)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    globals()[sys.argv[1]](*sys.argv[2:])
