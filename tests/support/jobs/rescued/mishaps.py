"""Makes something befall a job at a chosen point. No job in this folder imports lowtide.

$MISHAP is `WHAT@POINT:N`: the Nth time that the job passes POINT, it gets WHAT.
"""

import ctypes
import os
import signal
import sys
import time
from collections import Counter

import torch

torch.set_num_threads(1)
os.environ.update(HF_HUB_OFFLINE="1", GLOO_SOCKET_IFNAME="lo")

_passed = Counter()


def load(lines):
    """Runs a report's lines on the caller's variables. Returns the epoch to go on with."""
    names = {**sys._getframe(1).f_locals, "counters": {"epoch": 0}} if lines else {}
    exec("\n".join(lines), names)
    return names["counters"]["epoch"] if lines else 0


def passing(point):
    what, _, where = os.environ.get("MISHAP", "").partition("@")
    wanted, _, number = where.partition(":")
    _passed[point] += 1
    if point != wanted or _passed[point] < int(number):
        return
    if _passed[point] == int(number) and os.environ.get("RANK", "0") == "0":
        _befall(what)
    elif what == "slow-sigterm":
        time.sleep(0.6)


def _befall(what):
    if what == "oom":
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
    if what == "break":  # as a console does it; Wine has none here
        routine = ctypes.WinDLL("kernelbase").CtrlRoutine
        ctypes.windll.kernel32.CreateThread(None, None, routine, signal.CTRL_BREAK_EVENT, 0, None)
    if what in ("sigterm", "slow-sigterm"):
        os.kill(os.getpid(), signal.SIGTERM)
    elif what == "slurm":
        os.system("kill -TERM 0")  # a worker would take its parent's signal for a request to exit
    elif what == "watcher":
        os.kill(os.getpgrp(), signal.SIGTERM)
    time.sleep(600 if what == "watcher" else 0.3)
