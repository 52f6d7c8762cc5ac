"""`lowtide run --watch-inputs`, on unchanged jobs."""

import subprocess

import pytest
from support.harness import Run, job, lowtide, marked_line

FAULTY = job("monitor/scalings", "loader", "bytes", "standard", "reloaded", "nan")
HEALTHY = job(
    "monitor/scalings", "mended", "noise", "jitter", "bright", "shapes", "missing", "transformed"
)


def line_of(comment):
    return f"scalings.py:{marked_line(FAULTY[1], comment)}"


def findings_in(run):
    """Those on inputs, by the module that each names."""
    assert "has stopped" not in run.stderr
    ours = (f for f in run.report["findings"] if f["cause"] in ("input-mismatch", "nan-values"))
    found = [(finding["summary"].split("`")[1], finding) for finding in ours]
    assert len(dict(found)) == len(found)
    return dict(found)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("inputs") / "run", FAULTY, ["--watch-inputs"])


def test_each_fault_is_found_once(faulty):
    assert findings_in(faulty).keys() == {"Loader", "Bytes", "Standard", "Reloaded", "Broken"}


def test_both_lines_and_ranges_are_given(faulty):
    inputs = findings_in(faulty)["Loader"]["inputs"]
    for side, low in (("training", 0), ("validation", -1)):
        assert inputs[side]["location"].endswith(line_of(side))
        assert (inputs[side]["low"], inputs[side]["high"]) == pytest.approx((low, 1), abs=0.02)


def test_the_odd_line_of_training_is_blamed_when_validation_uses_a_copy(faulty):
    finding = findings_in(faulty)["Reloaded"]
    assert finding["location"].endswith(line_of("condition"))
    assert finding["inputs"]["training"]["caller"].endswith(line_of("condition"))
    assert finding["inputs"]["validation"]["caller"].endswith(line_of("pipeline"))
    assert "second copy" in " ".join(finding["evidence"])


def test_nan_is_traced_to_its_input(faulty):
    summary = findings_in(faulty)["Broken"]["summary"]
    assert "returned NaN in validation" in summary
    assert all(part in summary for part in (line_of("training"), line_of("validation"), "`input`"))


def test_it_is_said_live_in_every_format_and_to_check(faulty):
    assert faulty.stderr.count("warning (input-mismatch)") == 4
    assert faulty.stderr.count("warning (nan-values)") == 1
    for kind in ("text", "markdown", "html"):
        result = lowtide("report", faulty.folder, "--check", "--format", kind)
        assert result.returncode == 1
        assert all(line_of(side) in result.stdout for side in ("training", "validation"))


def test_no_loader_is_needed_and_nothing_is_compiled_again(watch):
    run = watch(*job("monitor/scalings", "live", "compiled"), flags=["--watch-inputs"])
    assert findings_in(run).keys() == {"Live", "Compiled"}


def test_healthy_jobs_raise_no_alarm_and_give_the_same_results(watch):
    run = watch(*HEALTHY, flags=["--watch-inputs"])
    assert findings_in(run) == {}
    assert all(f"`{name}`" in run.stderr for name in ("Mended", "Noise", "Jitter", "Bright"))
    assert run.stdout == subprocess.check_output(HEALTHY, text=True)
