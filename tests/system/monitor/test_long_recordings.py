"""The size of a week-long recording, and the memory that its report takes."""

import json
import subprocess
from pathlib import Path

import pytest
from support.harness import (
    BUILD,
    LOWTIDE,
    GiB,
    MiB,
    problems,
    python,
)


@pytest.mark.parametrize("seconds_per_epoch", [60, 2])
def test_a_week_is_small_and_is_reported_in_little_memory(seconds_per_epoch):
    recording = Path("recording.jsonl")
    with recording.open("w") as file:
        subprocess.run([BUILD / "generate_week", str(seconds_per_epoch)], stdout=file, check=True)
    measure = """
        import resource, subprocess, sys
        subprocess.run(sys.argv[1:], stdout=open("report.json", "w"), check=True)
        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
    """
    peak = int(subprocess.check_output(python(measure, LOWTIDE, "report", "--format=json", ".")))
    size = recording.stat().st_size
    report = json.loads(Path("report.json").read_text())
    recording.unlink()
    assert size <= 100e6
    assert peak <= 100 * MiB
    epochs = 7 * 86400 // seconds_per_epoch
    assert report["phase_counts"]["epoch"] == epochs
    assert problems(report)[0]["bytes_per_epoch"] == pytest.approx(4 * GiB / epochs, rel=0.05)
