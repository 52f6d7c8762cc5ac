"""`Checkpoints` across real processes."""

import os
import subprocess
import warnings

import pytest
from support.checkpoint_folders import filled, resumed
from support.harness import python
from support.jobs.checkpoint.resuming import train as train_resumably
from support.tensors import assert_same


@pytest.mark.parametrize(
    "loader", ["epoch boundary", "mid-epoch", "mid-epoch with workers", "stateful at a boundary"]
)
def test_training_in_a_new_process_is_bit_identical(fork_server, loader):
    stop = 7 if loader.startswith("mid") else 5
    _, unbroken = fork_server.call(train_resumably, loader, 1)
    assert fork_server.call(train_resumably, loader, 1, "run", stop) == (None, None)
    resumed_from, final = fork_server.call(train_resumably, loader, 2, "run")
    assert resumed_from == stop
    assert_same(final, unbroken)


def test_two_writers_and_a_reader_share_a_folder(start):
    code = """
        import sys, torch, lowtide
        checkpoints = lowtide.Checkpoints("run", keep=2)
        print(flush=True), input()
        for step in range(int(sys.argv[1]), 121, int(sys.argv[2])):
            try:
                state = {"weights": torch.arange(64.0) + 1000 * step, "note": f"step {step}"}
                checkpoints.save(step, state)
            except lowtide.Error as error:
                assert "below step" in str(error), error
    """
    filled(0)
    writers = [start(*python(code, n, n), stdin=subprocess.PIPE) for n in (1, 2)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        while any(writer.poll() is None for writer in writers):
            assert resumed() is not None
    assert [writer.stderr.read() for writer in writers] == ["", ""]
    assert (resumed(), len(os.listdir("run"))) == (120, 2)


def test_lowtide_run_counts_saves_and_loads(watch):
    code = """
        import torch, lowtide
        checkpoints = lowtide.Checkpoints("run")
        checkpoints.resume({})
        checkpoints.save(1, {"x": torch.Size([1])})
        checkpoints.resume({"x": None})
        lowtide.save({}, "x.pt")
        torch.save({}, "x.pt", _use_new_zipfile_serialization=False)
        lowtide.load("x.pt", weights_only=False)
    """
    assert watch(*python(code)).counts()[2:] == (3, 2)
