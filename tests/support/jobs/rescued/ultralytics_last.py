"""Ultralytics, resuming from last.pt if there is one. It prints each epoch that it begins."""

import json
import os
from pathlib import Path

from PIL import Image
from support.jobs.rescued.mishaps import passing

Path("Ultralytics").mkdir(exist_ok=True)
Path("Ultralytics/Arial.ttf").touch()  # or Ultralytics downloads the font
os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=os.getcwd())

import ultralytics  # noqa: E402 - it reads those on import

ultralytics.settings.update(sync=False)
last = Path("run/weights/last.pt")
if not last.exists():
    for folder in ("images", "labels"):
        Path(folder).mkdir()
    for index in range(16):
        Image.new("RGB", (32, 32), (15 * index, 0, 0)).save(f"images/{index}.png")
        Path(f"labels/{index}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    data = {"path": os.getcwd(), "train": "images", "val": "images", "names": ["square"]}
    Path("data.yaml").write_text(json.dumps(data))
    backbone = [[-1, 1, "Conv", [channels, 3, 2]] for channels in (8, 8, 16)]
    tiny = {"nc": 1, "backbone": backbone, "head": [[[2], 1, "Detect", ["nc"]]]}
    Path("tiny.yaml").write_text(json.dumps(tiny))

model = ultralytics.YOLO(last if last.exists() else "tiny.yaml", task="detect")
model.add_callback("on_train_epoch_start", lambda trainer: print("begins", trainer.epoch))
model.add_callback("on_train_batch_start", lambda _: passing("forward"))
model.add_callback("on_val_batch_start", lambda _: passing("validation"))
small = {"epochs": 3, "imgsz": 32, "batch": 2, "nbs": 4, "project": Path.cwd(), "name": "run"}
offline = {"device": "cpu", "pretrained": False, "plots": False, "amp": False}
model.train(resume=True) if last.exists() else model.train(data="data.yaml", **small, **offline)
