"""`--fix` puts a backup's copies in files, shares frozen weights, and changes no value."""

import json
import os
import subprocess

import pytest
from support.harness import MiB, Run, job, python

BACKUPS = (
    *("deep_copy", "one_large_tensor", "many_small_tensors"),
    *("converted_keys", "named_parameters", "through_a_buffer", "reloaded"),
)
BEHAVIOURS = (
    *("ordinary_tensors", "across_a_fork", "copies_that_live_on"),
    *("many_kept_copies", "no_backups", "on_a_full_disk", "unusual_buffers", "compiled"),
)
# With this, glibc returns large freed blocks at once, so one case cannot reuse another's.
EAGER_MALLOC = os.environ | {"MALLOC_TRIM_THRESHOLD_": "0", "MALLOC_MMAP_THRESHOLD_": "16384"}


@pytest.fixture(scope="module")
def backups(tmp_path_factory):
    """What the cases printed without the flag and with it, and the fixes."""
    folder = tmp_path_factory.mktemp("backups")
    options = {"cwd": folder, "env": EAGER_MALLOC}
    plain = subprocess.check_output(job("fixes/backups", *BACKUPS), **options)
    run = Run(folder / "run", job("fixes/backups", *BACKUPS, *BEHAVIOURS), ["--fix"], **options)
    for checkpoint in folder.glob("*.pt"):
        checkpoint.unlink()
    return json.loads(plain), json.loads(run.stdout), run.fixes


@pytest.mark.parametrize("name", BACKUPS)
def test_a_backup_adds_little_ram_and_saves_the_same_bits(backups, name):
    plain, fixed, _ = backups
    assert fixed[name]["added"] < 96 < 180 < plain[name]["added"]
    assert fixed[name]["digest"] == plain[name]["digest"]


def test_copies_in_files_are_ordinary_tensors_and_leave_nothing_behind(backups):
    assert backups[1]["ordinary_tensors"] == {"in_files": True, "left": [False, 0]}


def test_a_forked_child_has_its_own_copy(backups):
    assert backups[1]["across_a_fork"] is True


def test_copies_that_are_never_saved_stop_going_to_the_disk(backups):
    snapshots = ["rw-s", None, None, None]
    assert backups[1]["copies_that_live_on"] == {"average": "rw-p", "snapshots": snapshots}


def test_kept_copies_hold_few_descriptors(backups):
    assert backups[1]["many_kept_copies"] <= 8


def test_other_tensors_stay_in_ram(backups):
    assert backups[1]["no_backups"] == [None, None]


def test_a_buffer_that_is_not_simply_filled_is_left_alone(backups):
    assert backups[1]["unusual_buffers"] == ["beforePK", True]


def test_a_backup_makes_no_model_compile_again(backups):
    assert backups[1]["compiled"] == 1


def test_a_full_disk_falls_back_to_ram_and_the_report_says_so(backups):
    _, fixed, fixes = backups
    assert fixed["on_a_full_disk"] == ["None", "rw-p"]
    assert "the disk is too full (1)" in fixes["copy-fallback"]["detail"]
    assert "file too large (1)" in fixes["buffer-fallback"]["detail"]


def test_the_report_counts_what_lay_in_files(backups):
    fixes = backups[2]
    assert fixes["file-backed-copy"]["bytes"] > 6 * 160 * MiB
    assert fixes["file-backed-reload"]["bytes"] // MiB == 384 - 16
    assert fixes["file-backed-buffer"]["count"] == 1
    assert fixes["file-backed-buffer"]["bytes"] == backups[1]["through_a_buffer"]["digest"][0]


def test_without_its_library_the_job_goes_on_and_the_report_says_why(watch):
    code = """
        import copy, io, os
        os.environ["LOWTIDE_FIX"] = "missing.so"
        import torch
        torch.save(copy.deepcopy(torch.zeros(10 * 2**20)), io.BytesIO())
    """
    fixes = watch(*python(code), flags=["--fix"]).fixes
    for action in ("copy-fallback", "buffer-fallback"):
        assert "could not attach" in fixes[action]["detail"]


def test_a_malloc_that_fills_its_blocks_gets_an_ordinary_buffer(watch):
    code = """
        import io, resource, torch
        def peak():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        state, before = torch.ones(10 * 2**20), peak()
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**30,) * 2)  # should this test fail
        torch.save(state, io.BytesIO())
        print(peak() - before)
    """
    env = os.environ | {"PYTHONMALLOC": "debug"}
    run = watch(*python(code), flags=["--fix"], env=env)
    assert int(run.stdout) < 128
    assert "malloc" in run.fixes["buffer-fallback"]["detail"]


def test_a_model_is_moved_off_a_gpu_into_a_file(watch, card):
    run = watch(*job("fixes/backups", "from_a_gpu"), flags=["--fix"], env=card(1024).env)
    assert json.loads(run.stdout)["from_a_gpu"]["added"] < 96
    assert run.fixes["file-backed-copy"]["bytes"] > 2 * 160 * MiB


def test_a_validation_that_reloads_frozen_weights_fits_only_with_the_flag(watch, card):
    command = job("fixes/second_copies", "validation")
    plain = subprocess.run(command, env=card(256 + 130).env, capture_output=True, text=True)
    assert "OutOfMemoryError" in plain.stderr
    shared = watch(*command, flags=["--fix"], env=card(256 + 130).env).fixes["share-weights"]
    assert (shared["count"], shared["bytes"] // MiB) == (2, 2 * 64)


def test_only_equal_frozen_weights_are_shared_and_writes_stay_apart(watch, card):
    expected = {  # a number is the MiB that a second copy of 16 MiB took
        "reload": 0,
        "reload_with_a_cast": 0,
        "deep_copy": 0,
        "in_inference_mode": 0,
        "one_bit_apart": 4,
        "writes": True,
        "trained": 32,
        "exported": 16,
        "held_back": ["cuda", "cpu"],
        "captured": 16,
    }
    run = watch(*job("fixes/second_copies", *expected), flags=["--fix"], env=card(1024).env)
    assert json.loads(run.stdout) == expected
    refusals = run.fixes["share-fallback"]["detail"]
    assert "another tensor or library uses their memory" in refusals
    assert "a stream of its own" in refusals
    assert "a CUDA graph" in refusals
