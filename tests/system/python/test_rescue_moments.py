"""--rescue at awkward moments: in a swap, on a full card, on several ranks, and in a hang."""

import subprocess
from pathlib import Path

import pytest
import torch
from support.harness import job, python, torchrun
from support.jobs.rescued.plain_loop import train
from support.rescues import assert_identical, befallen, load_lines

LOOP = job("rescued/plain_loop")

FULL_CARD = """
    import sys, torch
    model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.Linear(512, 512))
    torch.save(model.state_dict(), "weights.pt")
    optimizer = torch.optim.SGD(model.cuda().parameters(), lr=0, momentum=0.9)
    kept = []

    def fill(*_):
        for size in (2**24, 2**20, 2**9):
            try:
                while True:
                    kept.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
            except torch.OutOfMemoryError:
                pass

    try:
        for step in range(6):
            if step == 4:
                model[1].register_forward_pre_hook(fill)
            if step == 2:
                fill(), kept.clear(), torch.cuda.empty_cache()
            model(torch.ones(64, 512, device="cuda")).sum().backward()
            optimizer.step()
    except torch.OutOfMemoryError:
        if sys.argv[1] == "raises":
            raise
        sys.exit(1)
"""


@pytest.mark.simulated
@pytest.mark.parametrize("ending", ["raises", "exits"])
def test_a_card_with_no_byte_left_is_saved_but_not_while_the_job_recovers(watch, card, ending):
    run = watch(*python(FULL_CARD, ending), flags=["--rescue"], env=card(512).env, expect=1)
    assert {file["steps"] for file in run.report["rescue"]["files"]} == {4}
    saved = torch.load(run.folder / "rescue/model.pt", map_location="cpu")
    assert_identical(saved, torch.load("weights.pt"))
    assert (run.folder / "rescue/random-cuda.pt").exists()


def test_weights_that_were_exchanged_with_their_average_are_put_back(watch):
    options = "validates", "exchanges"
    run = befallen(watch, "oom@validation:12", *LOOP, *options, expect=1)
    assert_identical(train(options, load_lines(run), seed=1), train(options))


@pytest.mark.parametrize("weight", [3, 7], ids=["there", "back"])
def test_weights_that_are_half_exchanged_are_not_saved(watch, weight):
    run = befallen(watch, f"oom@exchange:{8 + weight}", *LOOP, "validates", "exchanges", expect=1)
    assert run.report["not_rescued"]["reason"] == "swapped"
    assert not (run.folder / "rescue").exists()


def test_averages_are_never_saved_as_the_weights(watch):
    run = befallen(watch, "oom@validation:2", *LOOP, "validates", "forgets", expect=1)
    assert run.report["not_rescued"]["reason"] == "swapped"
    assert not (run.folder / "rescue").exists()


@pytest.mark.parametrize(
    ("kind", "mishap"), [("fsdp", "sigterm@forward:15"), ("ddp", "slow-sigterm@validation:9")]
)
def test_ranks_resume_exactly(watch, kind, mishap):
    run = befallen(watch, mishap, *torchrun(job("rescued/ranks_loop", kind)), expect=1)
    files = run.report["rescue"]["files"]
    for rank in range(2):
        own = [file for file in files if file["rank"] == rank]
        common = [file for file in files if file["role"] in ("model", "optimizer")]
        lines = ["import lowtide, numpy, random, torch", *(f["load"] for f in common + own)]
        Path(f"lines-{rank}").write_text("\n".join(lines))
    assert torch.load(run.folder / "rescue/rank-0/model.pt")["0.weight"].shape == (7, 4)
    subprocess.run(torchrun(job("rescued/ranks_loop", kind, "lines")), check=True)


def test_a_job_that_polls_answers_sigterm_itself(watch):
    code = """
        import lowtide, os, pathlib
        for step in range(10):
            if step == 3:
                os.kill(os.getpid(), 15)
            if lowtide.should_stop():
                pathlib.Path("step").write_text(str(step))
                lowtide.stop()
    """
    assert watch(*python(code), flags=["--rescue"], expect=143).report["rescue"]["by_job"]
    assert Path("step").read_text() == "3"


def test_a_job_that_waits_for_a_lock_gets_its_sigterm(watch):
    code = """
        import os, signal, sys, threading, torch
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
        torch.ones(1, requires_grad=True).backward()
        os.system(f"(sleep 1; kill {os.getpid()}) &")
        threading.Event().wait()
    """
    watch(*python(code), flags=["--rescue"], expect=3)


def test_a_job_that_hangs_outside_python_does_not_outlive_sigterm(watch):
    code = """
        import ctypes, os, torch
        torch.ones(1, requires_grad=True).backward()
        lock, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
        os.system(f"(sleep 2; kill {os.getppid()}) &")
        libc.pthread_mutex_lock(lock), libc.pthread_mutex_lock(lock)
    """
    run = watch(*python(code), flags=["--rescue"], expect=137)
    assert run.report["not_rescued"]["reason"] == "killed"
