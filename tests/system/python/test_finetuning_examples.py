"""The SD3 and SDXL examples add no copy of their weights."""

import json
import subprocess

from support.harness import job


def figures_of(*arguments):
    return json.loads(subprocess.check_output(job("checkpoint/finetuning", *arguments)))


def test_sd3_validation_adds_no_copy_and_gives_the_same_image():
    figures = figures_of("sd3", 6, 4)
    assert figures["identical"]
    assert figures["live"] - figures["activations"] <= 0.05 * figures["weights"]
    assert figures["reloading"] - figures["activations"] > 0.3 * figures["weights"]


def test_sdxl_backup_export_and_resume_add_no_copy():
    figures = figures_of("sdxl", 32, 10)
    assert figures["identical"]
    assert max(figures[step] for step in ("backup", "export", "resume")) <= 32
    assert figures["usual export"] > figures["weights"] > 64


def test_updates_swaps_and_parking_add_no_copy():
    figures = figures_of("averaging", 256)
    assert figures.pop("freed by parking") > 240
    assert max(figures.values()) <= 32, figures
