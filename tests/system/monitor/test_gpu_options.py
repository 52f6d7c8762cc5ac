"""What would fit: each change is made, in more kinds of step and in the frameworks."""

import ast
import json
import re
import subprocess

import pytest
from support.causes.gpu_scenarios import CARD_MIB as SMALL_CARD_MIB
from support.gpu_predictions import (
    CARD_MIB,
    assert_savings_are_right,
    changed,
    language_model,
    peak_with,
)
from support.harness import job, problems

pytestmark = pytest.mark.usefixtures("fork_server")


@pytest.mark.parametrize(
    "settings",
    [
        {"autocast": True, "batch": 32},
        {"accumulation": 2},
        {"vocabulary": 32000, "batch": 8},
        {"checkpointing": True, "batch": 64},
        {"width": 1024, "batch": 12, "optimizer": "fused"},
        {"dtype": "bfloat16", "width": 1024, "depth": 12},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_each_option_saves_what_it_says(watch, card, settings):
    gpu = card(CARD_MIB)
    options = watch(*language_model(**settings), env=gpu.env).report["gpu_memory"]["options"]
    assert options
    assert_savings_are_right(options, settings, gpu)


@pytest.mark.parametrize(
    "settings",
    [{"batch": 48}, {"batch": 21}, {"width": 1152, "batch": 1}],
    ids=["forward", "backward", "optimizer"],
)
def test_options_at_an_oom_save_what_they_say_and_the_first_fits(watch, card, settings):
    small = card(SMALL_CARD_MIB)
    options = watch(*language_model(**settings), env=small.env, expect=1).report["gpu_memory"][
        "options"
    ]
    assert_savings_are_right(options, settings, card(CARD_MIB))
    assert small.call(peak_with, changed(settings, options[0])) < small.usable


@pytest.mark.parametrize(
    ("framework", "names"),
    [
        ("transformers", {"per_device_train_batch_size", "gradient_checkpointing", "bf16"}),
        ("lightning", {"batch_size", "precision"}),
        ("accelerate", {"batch_size", "mixed_precision"}),
    ],
)
def test_the_framework_takes_each_setting_and_saves_that_much(watch, card, framework, names):
    env = card(CARD_MIB).env
    run = watch(*job("gpu/frameworks", framework, "{}"), env=env)
    assert problems(run.report) == []
    predicted, measured = {}, {}
    for option in run.report["gpu_memory"]["options"]:
        if (setting := re.search(r"`(\w+)=(.*?)`", option["how"])) and setting[1] in names:
            settings = json.dumps({setting[1]: ast.literal_eval(setting[2])})
            output = subprocess.check_output(job("gpu/frameworks", framework, settings), env=env)
            predicted[setting[1]] = option["saves_bytes"]
            measured[setting[1]] = int(run.stdout.split()[-1]) - int(output.split()[-1])
    assert predicted.keys() == names
    assert predicted == pytest.approx(measured, rel=0.1)


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("framework", "name", "value"),
    [
        ("transformers", "fp16", True),
        ("lightning", "precision", "16-mixed"),
        ("accelerate", "mixed_precision", "fp16"),
    ],
)
def test_a_card_without_bf16_is_advised_fp16(watch, card, framework, name, value):
    env = card(CARD_MIB, capability="7.5").env
    run = watch(*job("gpu/frameworks", framework, "{}"), env=env)
    [option] = [one for one in run.report["gpu_memory"]["options"] if one["change"] == "bf16"]
    assert f"`{name}={value!r}`" in option["how"].replace('"', "'")
    changed_job = job("gpu/frameworks", framework, json.dumps({name: value}))
    output = subprocess.check_output(changed_job, env=env)
    saving = int(run.stdout.split()[-1]) - int(output.split()[-1])
    assert option["saves_bytes"] == pytest.approx(saving, rel=0.1)


@pytest.mark.simulated
def test_a_job_beside_another_process_is_not_blamed(watch, card):
    gpu = card(SMALL_CARD_MIB)
    with gpu.another_process(1000) as neighbour:
        report = watch(*job("gpu/causes", "ordinary"), env=gpu.env, expect=1).report
    [finding] = problems(report)
    assert (finding["cause"], finding["confidence"]) == ("other-process", "confirmed")
    # The neighbour's 1000 MiB, and its context.
    assert finding["bytes"] == report["gpu_memory"]["other_processes_bytes"] == 1256 * 2**20
    assert f"Process {neighbour.pid} holds" in finding["evidence"][0]
