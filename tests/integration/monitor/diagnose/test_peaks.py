"""Backlogs and large inputs, from the job to its report. tests/system has many more such jobs."""

import pytest
from support.causes.peak_cases import only_problem
from support.harness import MiB, job, problems


@pytest.mark.parametrize(
    ("name", "holder"),
    [("thread_queue", "blocks"), ("pool_imap", "blocks"), ("submitted", "saver")],
)
def test_a_backlog_has_its_holder_and_the_producer_s_line(watch, name, holder):
    finding = only_problem(watch(*job("peaks/backlogs", name)).report, "backlog", name)
    assert finding["holder"] == f"__main__.{name}.<locals>.{holder}"
    assert 96 * MiB < finding["bytes"] < 220 * MiB  # of 192, less what the consumer has taken


@pytest.mark.parametrize("name", ["bounded_queue", "held_by_a_semaphore", "spare_buffers"])
def test_a_queue_that_is_meant_to_be_full_is_no_problem(watch, name):
    assert problems(watch(*job("peaks/backlogs", name)).report) == []


def test_a_large_input_has_its_step_its_shape_and_the_line_that_pads(watch):
    name = "dicts_from_workers"
    finding = only_problem(watch(*job("peaks/large_inputs", name)).report, "step-spike", name)
    assert "Step 30 had an input `input_ids` of 8x1200, where 8x31 is usual" in finding["summary"]
    logits = 8 * 1200 * 2000 * 4
    assert finding["bytes"] == pytest.approx(3 * logits, rel=0.15)  # with two more in backward
