"""Each program in examples/causes gets its cause and its holder, and healthy jobs get no blame."""

import gc
import io
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby

import pytest
import torch
from cause_cases import CASES, HAS_GPU, HEALTHY, watch_healthy
from harness import problems

TWINS = [next(ways) for _, ways in groupby(CASES, lambda case: case.cause)]  # one per program


def watching(case, **options):
    marks = [pytest.mark.gpu] if case.needs_gpu else []
    return pytest.param(case, partial(case.watch, **options), id=str(case), marks=marks)


@pytest.fixture(scope="module")
def reports(request, tmp_path_factory):
    """Runs the jobs of the selected tests ahead of them, three at a time: they mostly sleep."""
    pool = ThreadPoolExecutor(3)
    futures = {}
    for item in request.session.items:
        if item.path == request.path and (HAS_GPU or not item.get_closest_marker("gpu")):
            folder = tmp_path_factory.mktemp("job")
            futures[item] = pool.submit(
                item.callspec.params["watch_job"],
                folder / "run",
                cwd=folder,
                env={**os.environ, "TMPDIR": str(folder)},
            )
    yield futures
    pool.shutdown(cancel_futures=True)


@pytest.fixture
def report(request, reports, watch_job):
    return reports[request.node].result()


def saving_leaves_a_cycle():
    """In torch 2.6, what `torch.save` has written stays until the collector runs."""
    tensor = torch.ones(1)
    storage = weakref.ref(tensor.untyped_storage())
    gc.disable()
    try:
        torch.save(tensor, io.BytesIO())
        del tensor
        return storage() is not None
    finally:
        gc.enable()


@pytest.mark.parametrize(("case", "watch_job"), [watching(case) for case in CASES])
def test_the_first_finding_names_the_cause_and_the_holder(case, report):
    if str(case) == "save-spike:clone" and saving_leaves_a_cycle():  # the clones pile up, too
        assert report["findings"].pop(0)["cause"] == "uncollected-cycles"
    assert case.has_right_cause(report), report["findings"]
    assert case.has_right_holder(report), report["findings"]


@pytest.mark.parametrize(("case", "watch_job"), [watching(case, mended=True) for case in TWINS])
def test_a_mended_twin_has_no_problem(case, report):
    assert not problems(report), f"the remedy for {case} is applied"


@pytest.mark.parametrize("watch_job", [partial(watch_healthy, n) for n in HEALTHY], ids=HEALTHY)
def test_a_healthy_job_has_no_problem(report):
    assert report["steps"] > 0
    assert not problems(report)
