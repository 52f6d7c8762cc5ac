"""What a small Ultralytics job needs in its folder, so that it downloads nothing."""

import json
import os
from pathlib import Path

from PIL import Image


def stay_offline():
    """Ultralytics reads its environment on import, so call this first."""
    Path("Ultralytics").mkdir(exist_ok=True)
    Path("Ultralytics/Arial.ttf").touch()  # or Ultralytics downloads the font
    os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=os.getcwd())
    from ultralytics import settings

    settings.update(sync=False)


def write_dataset(images, size):
    for folder in ("images", "labels"):
        Path(folder).mkdir()
    for index in range(images):
        image = Image.new("RGB", (size, size), "gray")
        image.paste((15 * index, 0, 0), (size // 4, size // 4, 3 * size // 4, 3 * size // 4))
        image.save(f"images/{index}.png")
        Path(f"labels/{index}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    data = {"path": os.getcwd(), "train": "images", "val": "images", "names": ["square"]}
    Path("data.yaml").write_text(json.dumps(data))


def write_model():
    backbone = [[-1, 1, "Conv", [channels, 3, 2]] for channels in (8, 8, 16)]
    model = {"nc": 1, "backbone": backbone, "head": [[[2], 1, "Detect", ["nc"]]]}
    Path("tiny.yaml").write_text(json.dumps(model))
