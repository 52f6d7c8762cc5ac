"""Epochs with no torch, scripted by the arguments. Each is ACTION or ACTION:CONDITION.

A condition is the digits that `lowtide isolate` fills in for a template such as "{a}!{b}". It
holds if each digit is 1, or 0 after a "!".
"""

import os
import signal
import sys
import time
from pathlib import Path

import lowtide

MiB = 2**20
orders = [word.replace("!0", "1").replace("!1", "0").partition(":") for word in sys.argv[1:]]
actions = {action for action, _, condition in orders if "0" not in condition}
history, others = [], []


def note(name, text):
    with Path(name).open("a") as file:
        print(text, file=file)


def leave_a_daemon():
    """The daemon has its own session and no parent, and ignores SIGTERM."""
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
    copy = b"x" * (200 * MiB if "spike" in actions else 0)
    time.sleep(0.05)
    return len(copy)


note("starts", os.getpid())
if "daemon" in actions and not Path("go").exists():
    leave_a_daemon()
if "crash" in actions:
    sys.exit(3)
if "cost" in actions:
    constant = b"x" * (300 * MiB)
while "hang" in actions and not Path("go").exists():
    Path("hanging").touch()
    time.sleep(0.05)
for _ in range(2 if "short" in actions else 10):
    with lowtide.phase("epoch"):
        if "leak" in actions:
            history.append(b"x" * (40 * MiB))
        if "stall" in actions:
            time.sleep(600)
        if "drip" in actions:
            others.append(b"x" * (20 * MiB))
        time.sleep(0.05)
    if "save" in actions:
        save()
