"""Trains YOLO segmentation with a leak planted in its mosaic augmentation, for `lowtide isolate`.

It runs offline on the CPU, and knows nothing of lowtide. Try `lowtide isolate` on it.
"""

import argparse
from pathlib import Path
from typing import Any

from ultralytics_segmentation import offline_model, train

IMAGES = 32
SIZE = 128


def plant_leak(mended: bool) -> None:
    from ultralytics.data import augment

    class MeasuredMosaic(augment.Mosaic):
        """Records each mosaic, to report its mean colour later."""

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

    model = offline_model(folder, options.workers)
    plant_leak(options.mended)
    cache = options.cache != "False" and options.cache
    train(model, folder, IMAGES, SIZE, epochs=100, cache=cache, mosaic=options.mosaic)


if __name__ == "__main__":
    main()
