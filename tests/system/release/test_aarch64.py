"""The program for aarch64, under qemu-user, gives the same output as the native program."""

import os
import subprocess

import pytest
from support.harness import DATA, ROOT, lowtide, report_of


def emulated(*arguments):
    command = [*os.environ["AARCH64"].split(), ROOT / "build" / "aarch64" / "lowtide", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("run", sorted(DATA.glob("format-*")), ids=lambda path: path.name)
@pytest.mark.parametrize("form", ["text", "json", "markdown", "html"])
def test_reports(run, form):
    arguments = "report", run, "--format", form
    assert emulated(*arguments) == lowtide(*arguments).stdout


def test_checksums():
    arguments = "verify", DATA / "weights-1", DATA / "checkpoint-1", DATA / "checkpoint-2"
    assert emulated(*arguments) == lowtide(*arguments).stdout != ""


def test_watching():
    emulated("run", "--", "sleep", "1")
    assert report_of()["peak_bytes"] > 0
