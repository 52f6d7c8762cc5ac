"""The detectors, on saved recordings of real jobs. `make recordings` makes missing ones."""

import gzip
from pathlib import Path

import pytest
from support.causes.scenarios import SCENARIOS
from support.harness import report_of


@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_the_report_names_the_cause_and_the_holder(scenario):
    Path("recording.jsonl").write_bytes(gzip.decompress(scenario.saved_recording.read_bytes()))
    scenario.check(report_of("."))
