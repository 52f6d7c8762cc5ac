"""Ultralytics, resuming from last.pt if there is one. It prints each epoch that it begins."""

from pathlib import Path

from support.jobs.rescued.mishaps import passing
from support.jobs.tiny_detection import stay_offline, write_dataset, write_model

stay_offline()

import ultralytics  # noqa: E402

last = Path("run/weights/last.pt")
if not last.exists():
    write_dataset(images=16, size=32)
    write_model()

model = ultralytics.YOLO(last if last.exists() else "tiny.yaml", task="detect")
model.add_callback("on_train_epoch_start", lambda trainer: print("begins", trainer.epoch))
model.add_callback("on_train_batch_start", lambda _: passing("forward"))
model.add_callback("on_val_batch_start", lambda _: passing("validation"))
small = {"epochs": 3, "imgsz": 32, "batch": 2, "nbs": 4, "project": Path.cwd(), "name": "run"}
offline = {"device": "cpu", "pretrained": False, "plots": False, "amp": False}
model.train(resume=True) if last.exists() else model.train(data="data.yaml", **small, **offline)
