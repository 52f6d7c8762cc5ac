"""Spoils each system call of a save_pretrained in turn. Needs libfaults preloaded."""

import ctypes
import errno
import os
import shutil
import signal
import sys
import warnings
from pathlib import Path

import torch
from lowtide.integrations.transformers import save_pretrained

sys.path.append(str(Path(__file__).parent.parent))
from frameworks import contents_of, language_model

SUDDEN_DEATH = -2
CHANGES = ("link", "rename", "renameat2", "unlink", "fsync")
libc = ctypes.CDLL(None)
libc.faults_disarm.restype = ctypes.c_char_p
torch.set_num_threads(1)  # its thread pool does not survive a fork
warnings.simplefilter("ignore")
old_model, new_model = language_model(width=8, layers=1), language_model(layers=1)


def save():
    save_pretrained(new_model, "home/out", max_shard_size="10KB")


def spoilt(fault, call, only):
    """Saves over the old folder. Returns the calls that it made, unless it died."""
    shutil.rmtree("home", ignore_errors=True)
    shutil.copytree("old", "home/out")
    if fault == SUDDEN_DEATH and (child := os.fork()):
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        return None
    libc.faults_arm(ctypes.c_long(call), ctypes.c_long(call), fault, only.encode())
    try:
        save()
        assert contents_of("home/out") == new
    except OSError as error:
        assert error.errno == fault  # noqa: PT017
    finally:
        calls = libc.faults_disarm().decode().split()
        if fault == SUDDEN_DEATH:
            os._exit(0)
    return calls


def check_that_the_next_save_tidies_up():
    save()
    assert (os.listdir("home"), contents_of("home/out")) == (["out"], new)


old_model.save_pretrained("old")
Path("old/logs").mkdir()
Path("old/logs/events").write_text("kept")
old = contents_of("old")
shutil.copytree("old", "home/out")
save()
new = contents_of("home/out")
assert "model.safetensors" in old.keys() - new.keys()

calls = spoilt(0, 0, "")
outcomes = set()
for name in CHANGES:
    for call in range(calls.count(name)):
        for fault in (SUDDEN_DEATH, errno.EIO):
            spoilt(fault, call, name)
            assert contents_of("home/out") in (old, new), (name, call, fault)
            outcomes.add(contents_of("home/out") == new)
            check_that_the_next_save_tidies_up()
assert outcomes == {False, True}

# With no hard links, and with a parent that cannot be written in.
for refusal in ((errno.EPERM, 0, "link"), (errno.EACCES, 1, "access")):
    assert "renameat2" not in spoilt(*refusal)
    assert (os.listdir("home"), contents_of("home/out")) == (["out"], new)

os.environ["REFUSE_EXCHANGE"] = "1"
calls = spoilt(0, 0, "")
halfway = 0
for call in range(calls.count("rename")):
    spoilt(SUDDEN_DEATH, call, "rename")
    left = contents_of("home/out")
    assert left.items() <= old.items() or left.items() <= new.items(), "a mix"
    if left != old:
        save_pretrained(old_model, "home/other")  # which must not clear it away
        (incoming,) = Path("home").glob(".lowtide-out.staging/*/incoming")
        assert left | contents_of(incoming) == new or "model.safetensors" in left
        halfway += 1
        shutil.rmtree("home/other")
    check_that_the_next_save_tidies_up()
print(f"{halfway} kills came halfway through a merge")
