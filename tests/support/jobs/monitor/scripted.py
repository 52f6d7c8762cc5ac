"""Epochs with no torch, that do as they are told. Each argument is DEED or DEED:CONDITION.

A condition is digits, as "{a}!{b}" becomes. It holds if all are 1, except those after a "!".
"""

import os
import signal
import sys
import time
from pathlib import Path

import lowtide

MiB = 2**20
orders = [word.replace("!0", "1").replace("!1", "0").partition(":") for word in sys.argv[1:]]
deeds = {deed for deed, _, condition in orders if "0" not in condition}
history, others = [], []


def note(name, text):
    with Path(name).open("a") as file:
        print(text, file=file)


def leave_a_daemon():
    """It has a session of its own, no parent, and no ear for SIGTERM."""
    ready, tell = os.pipe()
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            note("daemons", os.getpid())
            os.write(tell, b".")
            time.sleep(200)
        os._exit(0)
    os.read(ready, 1)


@lowtide.phase("save")
def save():
    copy = b"x" * (200 * MiB if "spike" in deeds else 0)
    time.sleep(0.05)
    return len(copy)


note("starts", os.getpid())
if "daemon" in deeds and not Path("go").exists():
    leave_a_daemon()
if "crash" in deeds:
    sys.exit(3)
if "cost" in deeds:
    constant = b"x" * (300 * MiB)
while "hang" in deeds and not Path("go").exists():
    Path("hanging").touch()
    time.sleep(0.05)
for _ in range(2 if "short" in deeds else 10):
    with lowtide.phase("epoch"):
        if "leak" in deeds:
            history.append(b"x" * (40 * MiB))
        if "stall" in deeds:
            time.sleep(600)
        if "drip" in deeds:
            others.append(b"x" * (20 * MiB))
        time.sleep(0.05)
    if "save" in deeds:
        save()
