"""Backlogs, large inputs and native growth in many shapes, and their remedies applied."""

import os
import re

import pytest
from support.causes.peak_cases import only_problem
from support.harness import job, problems

BACKLOGS = [
    *("thread_queue", "writer_object", "submitted", "executor_map", "unnamed_map", "pool_imap"),
    *("unnamed_imap", "process_queue", "asyncio_queue", "shared_deque", "thread_for_each"),
    "logging_queue",
]
MENDED_BY = {name: [name, "mended"] for name in BACKLOGS if "unnamed" not in name} | {
    "submitted": ["submitted_with_limit", "mended"],
    "shared_deque": ["thread_queue", "mended"],
    "logging_queue": ["thread_queue", "mended"],
}


def assert_remedy_works(run, mended):
    assert problems(mended.report) == []
    assert mended.stdout == run.stdout != ""


@pytest.mark.parametrize("name", BACKLOGS)
def test_a_backlog_goes_with_its_remedy(watch, name):
    run = watch(*job("peaks/backlogs", name))
    only_problem(run.report, "backlog", name)
    if name in MENDED_BY:
        assert_remedy_works(run, watch(*job("peaks/backlogs", *MENDED_BY[name])))


def test_finished_futures_that_the_job_keeps_are_no_backlog(watch):
    [finding] = problems(watch(*job("peaks/backlogs", "kept_futures")).report)
    assert (finding["cause"], finding["holder"][-8:]) == ("retained-objects", ".futures")


def test_batching_by_total_size_ends_a_step_spike_and_keeps_every_token(watch):
    run = watch(*job("peaks/large_inputs", "padded"))
    only_problem(run.report, "step-spike", "padded")
    assert_remedy_works(run, watch(*job("peaks/large_inputs", "padded", "mended")))


@pytest.mark.parametrize("name", ["first_batch", "one_at_a_time", "no_loader", "no_backward"])
def test_a_large_input_is_found_however_it_is_made(watch, name):
    only_problem(watch(*job("peaks/large_inputs", name)).report, "step-spike", name)


def test_a_job_that_is_ended_in_the_large_step(watch):
    run = watch(*job("peaks/large_inputs", "killed"), flags=["--limit", "900M"], expect=124)
    assert "no room for it" in only_problem(run.report, "step-spike", "killed")["summary"]


def test_a_job_whose_large_step_cannot_allocate(watch):
    report = watch(*job("peaks/large_inputs", "refused"), expect=1).report
    assert only_problem(report, "step-spike", "refused")["bytes"] == 8 * 20000 * 2000 * 4


@pytest.mark.parametrize("name", ["ordinary_lengths", "curriculum"])
def test_inputs_that_vary_or_grow_for_good_are_no_spike(watch, name):
    assert problems(watch(*job("peaks/large_inputs", name)).report) == []


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("open_databases", "`sqlite3.Connection` handles"),
        ("leaking_library", "`libc.so.6`"),
        ("profiler_left_on", "torch's profiler"),
    ],
)
def test_native_growth_is_named_and_goes_with_its_remedy(watch, name, named):
    run = watch(*job("peaks/native", name))
    finding = only_problem(run.report, "native-growth", name)
    assert named in " ".join([finding["summary"], *finding["evidence"]])
    assert "ONEDNN" not in finding["remedy"]
    assert_remedy_works(run, watch(*job("peaks/native", name, "mended")))


def test_onednn_s_cache_is_blamed_where_shapes_vary_and_its_bound_ends_the_growth(watch):
    run = watch(*job("peaks/native", "varying_shapes"))
    cause = problems(run.report)[0]["cause"]
    assert cause in ("native-growth", "heap-fragmentation")  # its entries pin the freed heap
    remedy = only_problem(run.report, cause, "varying_shapes")["remedy"]
    settings = dict(re.findall(r"`(\w+_CAPACITY)=(\d+)`", remedy))
    assert_remedy_works(
        run, watch(*job("peaks/native", "varying_shapes"), env=os.environ | settings)
    )


def test_pinned_memory_goes_to_its_holder(watch, card):
    run = watch(*job("peaks/native", "pinned_results"), env=card().env)
    finding = only_problem(run.report, "retained-objects", "pinned_results")
    assert finding["holder"].endswith(".results")
    assert finding["bytes"] == pytest.approx(64 * 4 * 2**20, rel=0.15)  # 3 MiB each, rounded up
    assert_remedy_works(
        run, watch(*job("peaks/native", "pinned_results", "mended"), env=card().env)
    )
