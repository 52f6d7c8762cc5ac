"""The detectors, on saved recordings of real jobs. `make recordings` makes missing ones."""

import json
from pathlib import Path

import pytest
from support.causes.scenarios import SCENARIOS
from support.harness import report_of, saved_recording


@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_the_report_names_the_cause_and_the_holder(scenario):
    Path("recording.jsonl").write_bytes(saved_recording(scenario.name))
    scenario.check(report_of("."))


def test_censuses_that_saw_nothing_in_their_time_do_not_blame_a_library():
    lines = saved_recording("native-growth").splitlines()
    records = [json.loads(line) for line in lines]
    for record in records:
        if record["type"] == "census":
            record.update(cut_short=True, holders=[])
    Path("recording.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    assert report_of(".")["findings"][0]["cause"] == "unexplained-growth"
