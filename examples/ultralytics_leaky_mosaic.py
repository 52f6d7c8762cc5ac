"""Trains YOLO segmentation with a leak planted in its mosaic augmentation, for `lowtide isolate`.

It runs offline on the CPU, and knows nothing of lowtide. docs/isolate.md walks through it.
"""

import argparse
import os
from pathlib import Path
from typing import Any

from ultralytics_segmentation import draw_dataset

IMAGES = 32
SIZE = 128


def plant_leak(mended: bool) -> None:
    from ultralytics.data import augment

    class MeasuredMosaic(augment.Mosaic):
        """Notes each mosaic, to give its mean colour later."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            self.seen: list[Any] = []

        def __call__(self, labels: dict[str, Any]) -> dict[str, Any]:
            labels = super().__call__(labels)
            if len(labels["img"]) > SIZE:  # so a mosaic was made
                pixels = labels["img"] / 255
                self.seen.append(pixels.mean(axis=(0, 1)) if mended else pixels)  # the mistake
            return labels

    augment.Mosaic = MeasuredMosaic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--project", type=Path, required=True)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--cache", choices=("False", "disk", "ram"), default="disk")
    parser.add_argument("--mosaic", type=float, default=1.0)
    parser.add_argument("--mended", action="store_true", help="apply the remedy")
    options = parser.parse_args()
    folder = options.project.resolve()

    (folder / "Ultralytics").mkdir(parents=True, exist_ok=True)
    (folder / "Ultralytics" / "Arial.ttf").touch()  # or it is downloaded; nothing is plotted
    os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=str(folder))
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    plant_leak(options.mended)
    model = YOLO("yolo11n-seg.yaml")
    # On the CPU, Ultralytics sets workers to 0 whatever it is told.
    model.add_callback(
        "on_pretrain_routine_start",
        lambda trainer: setattr(trainer.args, "workers", options.workers),
    )
    model.train(
        data=draw_dataset(folder / "data", IMAGES, SIZE),
        project=folder,
        epochs=100,
        imgsz=SIZE,
        cache=options.cache != "False" and options.cache,
        mosaic=options.mosaic,
        batch=8,
        device="cpu",
        pretrained=False,
        plots=False,
        amp=False,
    )


if __name__ == "__main__":
    main()
