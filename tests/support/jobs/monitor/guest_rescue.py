"""Jobs to rescue in the emulated machine, which has no torch. Never run them anywhere else."""

import itertools
import mmap
import os
import sys
import time
from pathlib import Path

import lowtide

MiB = 2**20
kept = []


def leak():
    kept.append(b"x" * MiB)
    time.sleep(0.04)


def count_to(last, name):
    progress = Path(name)
    for step in range(int(progress.read_text()) if progress.exists() else 0, int(last)):
        leak()
        if lowtide.should_stop():
            progress.write_text(str(step + 1))
            lowtide.stop()
    progress.write_text(last)


def never_poll():
    while True:
        leak()


def save_for_ever():
    with lowtide.phase("save"), open("last.pt", "wb"):
        never_poll()


def thrash():
    pages = mmap.mmap(-1, 56 * MiB, mmap.MAP_PRIVATE)
    for at in itertools.cycle(range(0, len(pages), MiB)):
        pages[at : at + MiB : 4096] = b"x" * 256
        if lowtide.should_stop():
            lowtide.stop()


if __name__ == "__main__":
    assert os.uname().nodename == "guest"
    globals()[sys.argv[1]](*sys.argv[2:])
