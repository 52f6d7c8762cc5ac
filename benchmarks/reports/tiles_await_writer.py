"""Tiles are converted faster than a thread pool writes them, and submit() never blocks.

The report's converter used NumPy alone. Here it uses torch.
https://github.com/glencoesoftware/isyntax2raw/pull/5
"""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

MENDED = "--mended" in sys.argv
TILES = 250
all_read = threading.Event()
free_slots = threading.Semaphore(4 if MENDED else TILES)


def write_tile(tile: Tensor) -> None:
    all_read.wait(0.08)  # a slow disk, which speeds up at the end to keep the run short
    free_slots.release()


def convert() -> None:
    with ThreadPoolExecutor(1) as pool:
        for index in range(TILES):
            tile = torch.full((3, 1024, 1024), index, dtype=torch.uint8)
            free_slots.acquire()
            pool.submit(write_tile, tile)  # culprit
            time.sleep(0.04)
        print("wasted bytes:", pool._work_queue.qsize() * tile.nbytes)
        all_read.set()


convert()
