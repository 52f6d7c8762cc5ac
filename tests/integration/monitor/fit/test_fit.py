"""`lowtide fit` from end to end, on a small job."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support.fitting import fit
from support.harness import LOWTIDE, MiB, job, lowtide, marked_line, python
from support.markdown_report import Markdown

CARD = ("--gpu", "1G")


def training(*arguments):
    return ["--", *job("gpu/to_fit", *arguments)]


def line_of(comment):
    path = job("gpu/to_fit")[1]
    return f"{path}:{marked_line(path, comment)}"


def test_a_job_that_fits_is_run_until_its_state_exists_and_says_what_was_not_seen():
    report = fit(*CARD, *training(256, "accumulates", "validates-much"), expect=0)
    assert 24 < report["steps"] < 36
    owners = report["gpu_memory"]["owners"]
    assert {owner["kind"]: owner["bytes"] for owner in owners}["optimizer"] == 8 * 4 * 1024 * 1025
    assert report["findings"] == []
    assert report["fit"]["phases_seen"] == ["training", "optimizer"]
    assert report["fit"]["phases_not_seen"] == ["validation", "save"]
    assert (report["largest"], report["fit"]["doubts"], report["fit"]["sizes_vary"]) == (
        None,
        [],
        False,
    )


def test_epochs_reach_the_validation_and_the_save():
    report = fit(*CARD, "--epochs", 1, *training(256, "validates-much"), expect=1)
    assert report["gpu_memory"]["phase"] == report["fit"]["peak"]["phase"] == "validation"
    assert report["fit"]["phases_not_seen"] == []
    assert not Path("model.pt").exists()


def test_a_job_that_is_too_large_gets_its_whole_need_and_a_batch_that_fits():
    report = fit(*CARD, *training(2**15), expect=1)
    memory, peak = report["gpu_memory"], report["fit"]["peak"]
    assert (memory["moment"], report["findings"][0]["cause"]) == ("oom", "activations")
    assert peak["allocated_bytes"] > 1024 * MiB
    assert memory["needed_bytes"] == pytest.approx(peak["allocated_bytes"], rel=0.02)
    (option,) = (one for one in memory["options"] if one["change"] == "batch-size")
    assert option["fits"]

    smaller = fit(*CARD, *training(option["batch_size"]), expect=0)["gpu_memory"]
    saved = peak["allocated_bytes"] - smaller["allocated_bytes"]
    assert saved == pytest.approx(option["saves_bytes"], rel=0.05)


def test_a_fit_with_little_to_spare_is_called_close():
    code = "import torch; kept = torch.empty(740 * 2**18, device='cuda')"
    assert "That is close" in fit(*CARD, "--", *python(code), expect=0)["fit"]["reason"]


def test_the_text_is_one_screen_that_begins_and_ends_with_the_verdict():
    result = lowtide("fit", *CARD, *training(2**15))
    lines = result.stdout.splitlines()
    assert (result.returncode, lines[-1]) == (1, "The job does not fit in 1.00 GiB.")
    assert lines[0].startswith(lines[-1])
    assert len(lines) <= 24
    for words in (
        "in a backward pass",
        "A activations",
        "The cause is `activations`",
        "ower the batch size to",
        "with the smaller batch (should fit)",
        "Not seen:",
    ):
        assert words in " ".join(result.stdout.split())


def test_a_job_that_catches_an_oom_in_every_backward_pass_does_not_fit():
    assert fit(*CARD, *training(256, "skips"), expect=1)["steps"] == 20


def test_an_update_that_is_written_by_hand_is_awaited():
    code = """
        import itertools, torch
        weight, state = torch.nn.Parameter(torch.ones(1024).cuda()), None
        for step in itertools.count(1):
            weight.sum().backward()
            if step == 12:
                state = torch.empty(2**26, device="cuda")
    """
    assert fit(*CARD, "--", *python(code), expect=0)["gpu_memory"]["allocated_bytes"] > 256 * MiB


def test_sizes_that_vary_are_followed_for_longer():
    report = fit(*CARD, *training(256, "varies"), expect=0)
    assert report["fit"]["sizes_vary"]
    assert report["steps"] > 20


@pytest.mark.parametrize(
    ("batch", "exit_code", "modes"), [(256, 0, 1), (4096, 2, 3)], ids=["fits", "open"]
)
def test_a_mask_is_bounded_and_its_line_is_named(batch, exit_code, modes):
    details = fit(*CARD, *training(batch, "masks"), expect=exit_code)["fit"]
    assert [(d["location"], d["bounded"]) for d in details["doubts"]] == [
        (line_of("the mask"), True)
    ]
    assert [run["mode"] for run in details["runs"]] == ["plain", "least", "spare"][:modes]


@pytest.mark.parametrize(
    ("arguments", "verdict", "words"),
    [
        (training(256, "guesses"), "guessed-size", "guess"),
        (training(256, "leaks"), "keeps-growing", "keeps 1.00 MiB more"),
        (["--steps", 3, *training(256, "accumulates")], "optimizer-unseen", "`Adam`"),
        (["--", *python("import mmap; mmap.mmap(-1, 2**60)")], "out-of-ram", "shards"),
        (["--", *python("import numpy; numpy.ones(2**50)")], "out-of-ram", "shards"),
        (["--", "true"], "gpu-unused", "No Python process"),
        (["--", *python("raise KeyError(7)")], "job-failed", "`KeyError: 7`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_told_is_said_with_its_cause(arguments, verdict, words):
    details = fit(*CARD, *arguments, expect=2)["fit"]
    assert details["verdict"] == verdict
    assert words in details["reason"]


def test_a_cpu_only_torch_is_named_before_the_job_trains():
    """The test has no second torch, so a package with the same version fields stands for one."""
    Path("torch").mkdir()
    Path("torch/version.py").write_text("cuda = None")
    Path("torch/__init__.py").write_text("from . import version; __version__ = '2.9.1+cpu'")
    details = fit(*CARD, "--", *python("import time, torch; time.sleep(600)"), expect=2)["fit"]
    assert details["verdict"] == "unusable-torch"
    assert "2.9.1+cpu" in details["reason"]


def test_a_model_that_is_not_downloaded_is_named(monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.setenv("HF_HOME", os.path.abspath("hub"))
    code = "import huggingface_hub as hub; hub.hf_hub_download('some/model', 'config.json')"
    details = fit(*CARD, "--", *python(code), expect=2)["fit"]
    assert details["verdict"] == "needs-network"
    assert "hf download" in details["reason"]


def test_a_library_that_cannot_be_simulated_is_named():
    code = "import torch; torch.eye(4).cuda().to_sparse_csr() @ torch.ones(4, 4).cuda()"
    assert fit(*CARD, "--", *python(code), expect=2)["fit"]["verdict"] == "not-simulated"


def test_it_works_when_installed_under_a_path_with_a_space():
    installed = Path(LOWTIDE).resolve().parent.parent
    shutil.copytree(installed / "lib" / "lowtide", "my tools/lib/lowtide")
    Path("my tools/bin").mkdir()
    program = shutil.copy(LOWTIDE, "my tools/bin")
    code = "import ctypes, sys; sys.exit(ctypes.CDLL(None).cuInit(0))"
    output = os.popen(f"'{program}' fit --gpu 1G -- {sys.executable} -c '{code}'").read()
    assert "did not use the GPU" in output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--", "true"], "--gpu is required"),
        ([*CARD], "no command"),
        ([*CARD, "--", "no-such-program"], "no-such-program"),
        ([*CARD, "--steps", "1", "--epochs", "1", "--", "true"], "excludes"),
        ([*CARD, "--largest", "batch", "1", "--", "echo", "{batch}"], "NAME LOW HIGH"),
        ([*CARD, "--largest", "batch", "1", "many", "--", "echo", "{batch}"], "'many'"),
        ([*CARD, "--largest", "batch", "9", "2", "--", "echo", "{batch}"], "9 is more than 2"),
        ([*CARD, "--largest", "batch", "1", "2", "--", "echo"], "{batch} appears in no argument"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, words):
    result = lowtide("fit", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("kind", ["markdown", "html"])
def test_the_other_formats_have_the_answer_and_keep_the_job_s_text_as_text(kind):
    output = lowtide("fit", *CARD, "--format", kind, "--", *python("raise KeyError('<b>')")).stdout
    assert "Cannot tell whether the job fits" in output
    if kind == "markdown":
        assert "<b>" in Markdown(output).text
        Markdown(output).assert_inert()
    else:
        assert "&#60;b&#62;" in output
        assert "'<b>'" not in output
