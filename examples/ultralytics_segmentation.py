"""Trains YOLO segmentation on drawn shapes, offline, on the CPU, with real loader workers.

It knows nothing of lowtide. To check a report against, it writes Ultralytics' own counts, and the
kernel's total at the end of each epoch, to FOLDER/truth.json.
"""

import argparse
import json
import multiprocessing
import os
import random
from collections import Counter
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw


def draw_dataset(folder: Path, images: int, size: int) -> Path:
    generator = random.Random(0)
    for split, count in (("train", images), ("val", max(images // 4, 1))):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            corners = generator.choice((3, 4))
            x, y = generator.uniform(0.05, 0.5), generator.uniform(0.05, 0.5)
            side = generator.uniform(0.25, 0.45)
            outline = [(x, y), (x + side, y), (x + side, y + side), (x, y + side)][:corners]
            image = Image.new("RGB", (size, size), "gray")
            ImageDraw.Draw(image).polygon([(a * size, b * size) for a, b in outline], fill="red")
            image.save(folder / "images" / split / f"{index}.jpg")
            label = " ".join(f"{a:.4f} {b:.4f}" for a, b in outline)
            (folder / "labels" / split / f"{index}.txt").write_text(f"{corners - 3} {label}\n")
    description = folder / "data.yaml"
    splits = {"train": "images/train", "val": "images/val"}
    description.write_text(json.dumps({"path": str(folder), **splits, "names": ["tri", "square"]}))
    return description


def offline_model(folder: Path, workers: int) -> Any:
    """Call this before anything imports Ultralytics, which reads its environment then."""
    (folder / "Ultralytics").mkdir(parents=True, exist_ok=True)
    (folder / "Ultralytics" / "Arial.ttf").touch()  # or it is downloaded; nothing is plotted
    os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=str(folder))
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    model = YOLO("yolo11n-seg.yaml")
    # On the CPU, Ultralytics sets workers to 0 whatever the argument says.
    model.add_callback(
        "on_pretrain_routine_start", lambda trainer: setattr(trainer.args, "workers", workers)
    )
    return model


def train(model: Any, folder: Path, images: int, size: int, **settings: Any) -> None:
    model.train(
        data=draw_dataset(folder / "data", images, size),
        project=folder,
        imgsz=size,
        batch=8,
        device="cpu",
        pretrained=False,
        plots=False,
        amp=False,
        **settings,
    )


def kernel_total() -> int:
    """The anonymous and shared PSS of this process and its workers, in bytes."""
    pids = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    lines = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids).splitlines()
    kinds = ("Pss_Anon", "Pss_Shmem")
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(kinds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=16)
    parser.add_argument("--images", type=int, default=192)
    parser.add_argument("--size", type=int, default=160)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--close-mosaic", type=int, default=4)
    parser.add_argument("--cache", default=False)
    options = parser.parse_args()
    folder = options.folder.resolve()

    model = offline_model(folder, options.workers)
    counts: Counter[str] = Counter()
    for event in ("on_train_epoch_end", "on_val_end", "on_model_save", "on_train_batch_end"):
        model.add_callback(event, lambda _, event=event: counts.update([event]))
    totals: list[int] = []
    model.add_callback("on_train_epoch_end", lambda _: totals.append(kernel_total()))
    settings = {name: getattr(options, name) for name in ("epochs", "close_mosaic", "cache")}
    train(model, folder, options.images, options.size, **settings)
    (folder / "truth.json").write_text(json.dumps({**counts, "totals": totals}))


if __name__ == "__main__":
    main()
