"""The `train.py` of the manual's commands. It ignores its arguments, and does not import torch."""

import time

import lowtide

for _ in range(8):
    with lowtide.phase("epoch"):
        time.sleep(0.1)
