"""Under `--fix`, torch.save and save_file are bounded and atomic, and otherwise the same."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from lowtide._io import save_patches
from support import gpu
from support.harness import job, python
from support.tensors import assert_same


@pytest.fixture
def same_either_way(watch):
    def run(*cases):
        plain = subprocess.run(job("checkpoint/saves", *cases), capture_output=True, text=True)
        assert plain.returncode == 0, plain.stderr
        fixed = watch(*job("checkpoint/saves", *cases), flags=["--fix"])
        assert fixed.stdout.splitlines() == plain.stdout.splitlines()
        return fixed

    return run


def test_the_stock_loaders_cannot_tell_a_streamed_file(same_either_way):
    run = same_either_way(
        *("views", "objects", "any_name", "newer_protocol", "through_a_link"),
        *("keeps_nothing_alive", "safetensors_metadata", "safetensors_model"),
    )
    fixes = run.fixes
    assert "save-fallback" not in fixes
    assert fixes["stream-save"]["count"] == 13
    assert fixes["stream-save"]["bytes"] is None


def test_other_saves_are_left_to_the_stock_saver_with_a_reason(same_either_way):
    run = same_either_way(
        *("other_pickles", "file_objects", "without_data", "hard_link", "special_files"),
        *("safetensors_link", "unwritable_folder"),
    )
    fixes = run.fixes
    assert "stream-save" not in fixes
    for reason in ("legacy format (1)", "file object, not a path (1)", "may be open (2)", "hard"):
        assert reason in fixes["save-fallback"]["detail"]


def test_errors_are_the_stock_saver_s_and_frequent_small_saves_are_not_synced(same_either_way):
    fixes = same_either_way("bad_input", "frequent").fixes
    assert fixes["stream-save"]["count"] + fixes["save-fallback"]["count"] == 100
    assert "too often" in fixes["save-fallback"]["detail"]


def test_a_failing_disk_raises_torch_s_error_and_spares_the_old_file(watch):
    _, result, files, _ = json.loads(
        watch(*job("checkpoint/saves", "failing_disk"), flags=["--fix"]).stdout
    )
    assert result == ["RuntimeError", [0, 1, 2, 3, 4, 5]]
    assert list(files) == ["x.pt"]


@pytest.mark.parametrize(("free", "in_place"), [(2**23, True), (2**30, False)])
def test_a_file_is_overwritten_only_if_both_would_not_fit(monkeypatch, free, in_place):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "full")

    torch.save(torch.zeros(2**22), "x.pt")
    old = os.stat("x.pt")
    monkeypatch.setattr("lowtide._core.begin_zip", no_room)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free))
    assert "no space" in save_patches.save(
        "torch.save", torch.save, (torch.ones(2**22), "x.pt"), {}
    )
    assert os.path.samestat(os.stat("x.pt"), old) == in_place
    assert torch.load("x.pt").all()


def test_a_kill_in_mid_save_spares_the_old_file(watch):
    code = """
        import os, signal, torch
        from lowtide._io.saving.stream import TensorStreamer
        torch.save(torch.ones(3), "x.pt")
        write = TensorStreamer.write
        TensorStreamer.write = lambda *a: (write(*a), os.kill(os.getpid(), signal.SIGKILL))
        torch.save([torch.zeros(2**22), torch.zeros(2**22)], "x.pt")
    """
    watch(*python(code), flags=["--fix"], expect=128 + signal.SIGKILL)
    assert torch.load("x.pt").tolist() == [1, 1, 1]


def test_an_error_from_a_signal_handler_is_the_job_s(monkeypatch):
    def time_out(*_):
        raise TimeoutError

    monkeypatch.setattr(
        "lowtide._io.saving.stream.TensorStreamer.write",
        lambda *_: signal.raise_signal(signal.SIGUSR1),
    )
    previous = signal.signal(signal.SIGUSR1, time_out)
    try:
        with pytest.raises(TimeoutError):
            save_patches.save("torch.save", torch.save, (torch.zeros(2**22), "x.pt"), {})
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert os.listdir() == ["tmp"]


def test_a_fault_in_the_writer_does_not_reach_the_job(monkeypatch):
    monkeypatch.delattr("lowtide._io.saving.stream.TensorStreamer.write")
    state = {"w": torch.rand(2**22)}
    for saver, original, load in (
        ("torch.save", torch.save, torch.load),
        ("safetensors.save_file", safetensors.torch.save_file, safetensors.torch.load_file),
    ):
        assert "AttributeError" in save_patches.save(saver, original, (state, saver), {})
        assert_same(load(saver), state)


@pytest.mark.on_card(1024)
@pytest.mark.simulated
def test_device_tensors_cross_a_slice_at_a_time():
    state = {name: torch.rand(2**22) for name in "ab"}
    arguments = {name: tensor.cuda() for name, tensor in state.items()}, "x.safetensors"
    save_file = safetensors.torch.save_file
    with gpu.counting() as counted:
        assert save_patches.save("safetensors.save_file", save_file, arguments, {}) is None
    assert 0 < counted.largest_copy <= 2**22
    assert_same(safetensors.torch.load_file("x.safetensors"), state)


@pytest.mark.on_card(1024)
def test_torch_save_keeps_a_gpu_tensor_s_device_and_views():
    base = torch.rand(2**23).cuda()
    assert save_patches.save("torch.save", torch.save, ([base, base[5:]], "x.pt"), {}) is None
    whole, view = torch.load("x.pt")
    assert whole.is_cuda
    assert torch.equal(whole.cpu(), base.cpu())
    assert view.data_ptr() == whole[5:].data_ptr()


def test_save_pretrained_is_streamed(watch):
    code = """
        import torch, transformers
        config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=16)
        model = transformers.GPT2LMHeadModel(config)
        model.save_pretrained("out")
        again = transformers.GPT2LMHeadModel.from_pretrained("out")
        assert all(map(torch.equal, model.state_dict().values(), again.state_dict().values()))
    """
    assert watch(*python(code), flags=["--fix"]).fixes["stream-save"]["count"] == 1


def test_what_a_missing_package_disables_is_reported_when_torch_is_imported(watch):
    Path("lowtide.py").touch()  # hides the real package
    code = "import sys, torch; print('imported', file=sys.stderr); torch.save(1, 'x.pt')"
    run = watch(sys.executable, "-c", code, flags=["--fix"])
    assert "cannot import" in run.stderr.partition("imported\n")[0]
    assert torch.load("x.pt") == 1


def test_a_broken_package_leaves_the_save_to_torch(watch):
    Path("lowtide").mkdir()
    for name in ("__init__", "_core"):
        Path("lowtide", f"{name}.py").touch()
    run = watch(sys.executable, "-c", "import torch; torch.save(1, 'x.pt')", flags=["--fix"])
    assert "fails to import" in run.stderr
    assert torch.load("x.pt") == 1
