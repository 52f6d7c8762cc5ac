"""The integrations' memory, and their folders under crashes and other writers."""

import contextlib
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lowtide
from frameworks import unet
from harness import ROOT, job
from lowtide.integrations.diffusers import save_pretrained


def test_each_way_adds_under_32_mib():
    output = subprocess.check_output(job("framework_footprint", 256, "lowtide"), text=True)
    rows = list(map(json.loads, output.splitlines()))
    assert len(rows) == 6
    assert [row for row in rows if row["extra"] > 32 or row["written"] < 50] == []


def test_a_kill_or_a_fault_at_any_change_leaves_the_old_folder_or_the_new():
    environment = {**os.environ, "LD_PRELOAD": str(ROOT / "build" / "libfaults.so")}
    output = subprocess.check_output(job("folder_crashes"), env=environment, text=True)
    assert int(output.split()[0]) >= 3


def test_writers_take_turns_and_lose_nothing_that_another_program_adds():
    def save_often(model):
        for _ in range(8):
            save_pretrained(model, "out", max_shard_size="60KB")

    def add_notes():
        count = 0
        while count < 2000 and not is_done.wait(0.002):
            with contextlib.suppress(FileNotFoundError):  # if it stalls right across an exchange
                Path("out", f"note-{count}").write_text("kept")
                count += 1
        return count

    models, is_done = [unet(8), unet(16)], threading.Event()
    os.mkdir("out")
    with ThreadPoolExecutor(3) as pool:
        notes = pool.submit(add_notes)
        try:
            list(pool.map(save_often, models))
        finally:
            is_done.set()
    assert len(list(Path("out").glob("note-*"))) == notes.result()
    assert lowtide.sha256(type(models[0]).from_pretrained("out")) in map(lowtide.sha256, models)
    assert sorted(os.listdir()) == ["out", "tmp"]
