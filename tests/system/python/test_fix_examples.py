"""`--fix` on the examples whose growth it can remove."""

import sys

import pytest
from support.harness import ROOT, lowtide, problems


@pytest.mark.parametrize(
    ("program", "action"),
    [("heap_fragmentation", "trim-heap"), ("uncollected_cycles", "collect-garbage")],
)
def test_three_quarters_of_the_examples_growth_goes(watch, program, action):
    def growth(run):
        first, *_, last = (epoch["total_bytes"] for epoch in run.report["epochs"])
        return last - first

    command = sys.executable, ROOT / "examples" / "causes" / f"{program}.py"
    plain, fixed = watch(*command), watch(*command, flags=["--fix"])
    assert growth(fixed) <= growth(plain) / 4
    assert fixed.stdout == plain.stdout
    assert "`lowtide run --fix`" in problems(plain.report)[0]["remedy"]
    assert not problems(fixed.report)
    assert action in lowtide("report", fixed.folder).stdout
