"""The probe on Windows: what it finds, `--fix`, `--rescue` and `--restart`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.harness import JOBS, MiB, Run, job, marked_line, python
from support.jobs.rescued.plain_loop import train
from support.jobs.windows import resuming
from support.rescues import assert_identical, load_lines


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    """The script has Windows' line ends, and lies in a folder whose name is not ASCII."""
    folder = tmp_path_factory.mktemp("leaky") / "Übung 1"
    folder.mkdir()
    script = folder / "train.py"
    script.write_text((JOBS / "windows/leaky.py").read_text(), newline="\r\n")
    return Run(folder / "run", [sys.executable, script], ["--watch-inputs"])


def line_of(comment):
    return f"train.py:{marked_line(JOBS / 'windows/leaky.py', comment)}"


def test_a_leak_s_holder_and_line_are_named(leaky):
    [finding] = (f for f in leaky.report["findings"] if f["holder"] == "__main__.history")
    assert "Übung 1" in finding["location"]
    assert finding["location"].endswith(line_of("the trainer's leak"))
    assert leaky.counts()[:2] == (6, 6)
    assert not re.search("malloc|fork|/dev/shm|has stopped", leaky.stderr, re.IGNORECASE)


def test_a_spawned_worker_is_counted_and_its_leak_named(leaky):
    roles = [process["role"] for process in leaky.report["processes"]]
    assert roles.count("worker") == 1
    [finding] = (f for f in leaky.report["findings"] if f["cause"] == "worker-growth")
    assert finding["holder"].endswith(".cache")
    assert finding["location"].endswith(line_of("the worker's leak"))


def test_inputs_that_differ_in_validation_are_found(leaky):
    [finding] = (f for f in leaky.report["findings"] if f["cause"] == "input-mismatch")
    assert finding["inputs"]["validation"]["location"].endswith(line_of("the validation"))


def test_the_probe_loads_no_module_that_a_script_could_shadow(watch):
    command = python("import sys; print(*sys.modules)")
    alone = subprocess.check_output(command, text=True).split()
    added = {name.partition(".")[0] for name in watch(*command).stdout.split() if name not in alone}
    assert added - {*sys.builtin_module_names} == {"_lowtide_probe", "__future__", "_ctypes"}


def test_library_files_are_told_in_any_spelling_and_saves_may_span_drives(watch):
    code = r"""
        import _socket, os
        from _lowtide_probe import frames
        from _lowtide_probe.hooks.save_load_hooks import _CheckpointGrouper
        assert frames.is_library_file(os.__file__.upper().replace("\\", "/"))
        assert frames.is_standard_file(_socket.__file__)
        assert not frames.is_library_file(r"D:\work\train.py")
        starts_new = _CheckpointGrouper().starts_new_checkpoint
        assert [starts_new(p, 0) for p in ("C:/a/x.pt", "c:/A/y.pt", "D:/a/z.pt")] == [1, 0, 1]
    """
    watch(*python(code))


@pytest.fixture(scope="module")
def backups(tmp_path_factory):
    """What the cases printed, and the fixes. A crash has left a file in the temporary folder."""
    folder = tmp_path_factory.mktemp("backups")
    (folder / "tmp").mkdir()
    (folder / "tmp/lowtide-backup-1-1.memory").touch()
    options = {"cwd": folder, "env": os.environ | {"TMP": str(folder / "tmp")}}
    run = Run(folder / "run", job("windows/backing_up"), ["--fix"], **options)
    return json.loads(run.stdout), run.fixes


@pytest.mark.parametrize("case", ["module_copy", "state_copy"])
def test_a_backup_commits_little_memory_and_saves_the_same_bits(backups, case):
    assert backups[0][case]["added"] < 64  # of 192 or 288 MiB
    assert backups[0][case]["same"]


def test_copies_in_files_are_ordinary_tensors_and_leave_nothing_behind(backups):
    found = backups[0]["ordinary_tensors"]
    assert found["in_files"]
    assert "not enough memory" in found["refusal"]
    assert found["left"] == []


def test_saves_are_streamed_and_garbage_is_collected(backups):
    cases, fixes = backups
    assert fixes["file-backed-copy"]["bytes"] > 600 * MiB
    assert fixes["stream-save"]["count"] == 4
    assert cases["cycles"] < 100  # of 400 MiB


def test_what_is_not_safe_is_left_off_and_reported(backups):
    cases, fixes = backups
    assert cases["saves_left_alone"]
    assert "a file that may be open (1)" in fixes["save-fallback"]["detail"]
    assert "needs Linux" in fixes["buffer-fallback"]["detail"]
    assert not cases["after_pinning"]
    assert "cudaHostRegister" in fixes["copy-fallback"]["detail"]


def test_restarts_after_a_refusal_and_in_a_stall_end_with_the_same_weights(watch):
    run = watch(*job("windows/resuming"), flags=["--limit", "800M", "--restart", "3"])
    attempts = run.report["attempts"]
    assert [attempt["outcome"] for attempt in attempts] == ["rescued", "rescued", "exited"]
    assert [attempt["rescue"]["alarm"] is None for attempt in attempts[:2]] == [True, False]
    assert_identical(torch.load("final.pt"), resuming.train())


def test_ctrl_break_is_put_off_until_the_job_is_saved(watch):
    env = os.environ | {"MISHAP": "break@forward:31"}
    run = watch(*job("rescued/plain_loop"), flags=["--rescue"], expect=0xC000013A, env=env)
    assert run.report["rescue"]["trigger"] == "sigterm"
    assert "It was sent Ctrl-Break." in run.stderr
    assert_identical(train(lines=load_lines(run), seed=1), train())


def test_a_rescue_waits_for_a_scanner_and_is_copied_past_one_that_stays(watch):
    code = """
        import os, pathlib, threading
        from _lowtide_probe import windows
        from _lowtide_probe.rescue import writing

        def make(folder):
            os.mkdir(folder)
            pathlib.Path(folder, "model.pt").write_text(folder)

        def deny(source, target, original=os.replace):  # Wine would rename these
            if source.startswith("second"):
                raise PermissionError(13, "Access is denied")
            original(source, target)

        for name in ("out", "first", "second"):
            make(name)
        threading.Timer(0.5, open("out/model.pt").close).start()
        windows.replace_path("first/model.pt", "out/model.pt")
        print(pathlib.Path("out/model.pt").read_text())
        os.replace, windows._SCANNER_PATIENCE = deny, 0
        writing.swap_folders("second", "out")
    """
    assert watch(*python(code)).stdout == "first\n"
    assert Path("out/model.pt").read_text() == "second"
    assert not Path("out.replaced").exists()
