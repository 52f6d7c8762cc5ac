"""`make demo`: a live leak in real training."""

import sys

from support.harness import (
    ROOT,
    MiB,
    problems,
)


def test_the_demo_finds_its_leak(watch):
    run = watch(sys.executable, ROOT / "examples" / "leaky_training.py")
    [finding] = problems(run.report)
    assert (finding["cause"], finding["holder"]) == (
        "retained-objects",
        "__main__.main.<locals>.history",
    )
    assert 30 * MiB < finding["bytes_per_epoch"] < 50 * MiB
    assert "The list `history` in `main`" in finding["summary"]
    assert "trainer's anonymous memory" in finding["evidence"][0]
    assert finding["seconds_to_limit"] > 0
    assert "PROBLEM" in run.stderr
