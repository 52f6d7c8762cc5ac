"""From a job on a card to its report. tests/system has many more such jobs."""

import pytest
from support.causes.gpu_scenarios import CARD_MIB as SMALL_CARD_MIB
from support.causes.gpu_scenarios import GPU_CASES
from support.gpu_predictions import CARD_MIB, assert_savings_are_right, language_model
from support.harness import job, problems, python


@pytest.mark.parametrize("name", ["large_state", "kept_graphs"])
def test_the_cause_and_its_line(watch, card, name):
    [case] = [case for case in GPU_CASES if case.job == name]
    case.check(watch(*job("gpu/causes", name), expect=1, env=card(SMALL_CARD_MIB).env).report)


@pytest.mark.usefixtures("fork_server")
@pytest.mark.parametrize(
    ("settings", "changes"),
    [
        ({}, "batch-size activation-checkpointing bf16"),
        (
            {"width": 1024, "depth": 4, "batch": 2, "ema": "cuda", "encoder": "cuda"},
            "8-bit-optimizer fused-optimizer bf16-weights ema-on-cpu park",
        ),
    ],
    ids=["activations", "state"],
)
def test_each_option_saves_what_it_says(watch, card, settings, changes):
    gpu = card(CARD_MIB)
    options = watch(*language_model(**settings), env=gpu.env).report["gpu_memory"]["options"]
    assert {option["change"] for option in options} >= set(changes.split())
    assert_savings_are_right(options, settings, gpu)


@pytest.mark.simulated
def test_a_copy_made_after_the_first_steps_is_blamed_for_the_next(watch, card):
    report = watch(*job("gpu/keeps_best_model"), expect=1, env=card(1400).env).report
    assert report["gpu_memory"]["stage"] == "forward"
    assert [(f["cause"], f["holder"]) for f in problems(report)] == [("duplicate-weights", "best")]


def test_a_caught_oom_after_a_new_peak_is_counted_once(watch, card):
    code = """
        import contextlib, torch
        model = torch.nn.Linear(1024, 1024).cuda()
        for rows in (64, 128, 2**20, 256, 2**20, 64, 64, 64):
            with contextlib.suppress(torch.OutOfMemoryError):
                model(torch.ones(rows, 1024, device="cuda")).sum().backward()
    """
    findings = watch(*python(code), env=card(1024).env).report["findings"]
    assert any("GPU memory 2 times" in finding["summary"] for finding in findings), findings
