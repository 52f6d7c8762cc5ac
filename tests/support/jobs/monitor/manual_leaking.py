"""A `train.py` for the guides, with no torch. It leaks under `--mosaic 1`, and as rank 1."""

import argparse
import os
import time

import lowtide

parser = argparse.ArgumentParser()
parser.add_argument("--mosaic", type=int, default=0)
leaks = parser.parse_known_args()[0].mosaic or os.environ.get("RANK") == "1"

samples = []
for _ in range(8):
    with lowtide.phase("epoch"):
        batch = b"x" * (48 << 20 if leaks else 1)
        samples.append(batch)
        time.sleep(0.3)
