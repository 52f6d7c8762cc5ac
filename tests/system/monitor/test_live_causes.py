"""The probe, the sampler and the detectors together, on the jobs that `make test` only replays."""

import gc
import io
import weakref
from pathlib import Path

import pytest
import torch
from support.causes.scenarios import SCENARIOS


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


def with_marks(scenario):
    marks = [pytest.mark.card] if scenario.needs_gpu else []
    if scenario.name == "other-process":  # a real card would be cut to size for both processes
        marks.append(pytest.mark.simulated)
    if "--no-probe" in scenario.flags:
        reason = "without epochs, a machine that changes speed bends a steady leak"
        marks.append(pytest.mark.flaky(reruns=1, reason=reason))
    return pytest.param(scenario, id=scenario.name, marks=marks)


@pytest.mark.parametrize("scenario", [with_marks(scenario) for scenario in SCENARIOS])
def test_the_report_names_the_cause_and_the_holder(scenario, request):
    card = request.getfixturevalue("card") if scenario.needs_gpu else None
    report = scenario.run(Path("run"), card).report
    if scenario.name == "save-spike-clone" and saving_leaves_a_cycle():  # the clones pile up, too
        assert report["findings"].pop(0)["cause"] == "uncollected-cycles"
    scenario.check(report)
