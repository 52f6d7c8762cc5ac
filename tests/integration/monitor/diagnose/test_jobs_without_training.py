"""A job needs no `backward`, no loader and no torch to be diagnosed, even in its first spike."""

import re
from pathlib import Path

import pytest
from support.harness import JOBS, MiB, job, lowtide, marked_line, problems, python

SOURCE = JOBS / "monitor" / "untrained.py"


def untrained(name):
    return job("monitor/untrained", name)


def culprit_of(name):
    number = marked_line(SOURCE, f"culprit: {name}")
    return f"{SOURCE}:{number}"


@pytest.mark.parametrize(
    ("name", "holder"),
    [
        ("keeps_pages", "keeps_pages.<locals>.pages"),
        ("keeps_pages_in_a_thread", "keeps_pages.<locals>.pages"),
        ("keeps_pages_in_a_child", "keeps_pages.<locals>.pages"),
        ("keeps_outputs_of_a_loader", "keeps_outputs_of_a_loader.<locals>.outputs"),
    ],
)
def test_the_holder_is_named_with_no_word_of_training(watch, name, holder):
    run = watch(*untrained(name))
    [finding] = problems(run.report)
    assert (finding["cause"], finding["holder"]) == ("retained-objects", f"__main__.{holder}")
    markdown = lowtide("report", run.folder, "--format", "markdown").stdout
    text = (run.stderr + markdown).replace("untrained", "").replace(str(run.folder), "")
    assert not re.findall(r".*(?:train|epoch|validat|backward).*", text, re.IGNORECASE)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("leaves_cycles", "uncollected-cycles"), ("leaks_natively", "native-growth")],
)
def test_growth_with_no_holder_gets_its_cause(watch, name, cause):
    assert [finding["cause"] for finding in problems(watch(*untrained(name)).report)] == [cause]


def test_a_healthy_job_soon_has_no_censuses(watch):
    run = watch(*untrained("reads_its_data_and_works"))
    assert [f for f in run.report["findings"] if f["cause"] != "file-cache"] == []
    assert 1 <= len(run.records("census")) <= 4


def test_building_a_model_is_no_leak(watch):
    assert problems(watch(*untrained("builds_a_model_slowly")).report) == []


def test_an_import_is_no_leak_and_gets_no_census(watch, monkeypatch):
    library = Path("site-packages/slow_library.py")
    library.parent.mkdir()
    library.write_text("import time\ntables = [time.sleep(0.1) or b'x' * 2**22 for _ in range(60)]")
    monkeypatch.setenv("PYTHONPATH", str(library.parent.resolve()))
    run = watch(*untrained("imports_slowly"))
    assert problems(run.report) == []
    imported = max(height["time"] for height in run.records("height") if height.get("importing"))
    assert all(census["time"] > imported for census in run.records("census"))


@pytest.mark.parametrize(
    ("name", "limit", "activity", "holder"),
    [
        ("concatenates", "330M", "concatenation", "parts"),
        ("casts_a_model", "650M", "cast", "model"),
        ("fills_a_buffer_in_one_call", "200M", None, "buffer"),
    ],
)
def test_a_first_spike_over_the_limit_is_explained(watch, name, limit, activity, holder):
    run = watch(*untrained(name), flags=["--limit", limit], expect=124)
    [finding] = problems(run.report)
    assert (finding["cause"], finding["location"]) == ("fatal-spike", culprit_of(name))
    climb = finding["out_of_memory"]
    assert climb["activity"] == activity
    assert [frame["function"] for frame in climb["stack"][:2]] == [None, name]
    assert climb["holders"][0]["holder"] == f"__main__.{name}.<locals>.{holder}"
    assert lowtide("report", run.folder, "--check").returncode == 1


def test_a_refused_allocation_is_explained(watch):
    run = watch(*untrained("asks_for_too_much"), expect=1)
    [finding] = problems(run.report)
    assert finding["location"] == culprit_of("asks_for_too_much")
    climb = finding["out_of_memory"]
    assert (climb["refused_bytes"], climb["stack"][-1]["call"]) == (2**48, "zeros")
    assert climb["holders"][0]["bytes"] == pytest.approx(64 * MiB, rel=0.01)
    assert lowtide("report", run.folder, "--check").returncode == 1


def test_a_leak_that_reaches_the_limit_stays_one_finding(watch):
    run = watch(*untrained("keeps_pages"), flags=["--limit", "200M"], expect=124)
    [finding] = problems(run.report)
    assert finding["cause"] == "retained-objects"
    assert finding["out_of_memory"]["stack"][1]["function"] == "keeps_pages"


def test_a_leak_and_the_concatenation_after_it_are_told_apart(watch):
    name = "gathers_and_concatenates"
    found = problems(watch(*untrained(name), flags=["--limit", "420M"], expect=124).report)
    by_cause = {finding["cause"]: finding for finding in found}
    assert by_cause.keys() == {"retained-objects", "fatal-spike"}
    assert by_cause["retained-objects"]["bytes"] == pytest.approx(240 * MiB, rel=0.2)
    assert by_cause["fatal-spike"]["location"] == culprit_of(name)


def test_the_check_fails_with_no_probe_too(watch):
    command = untrained("fills_a_buffer_in_one_call")
    run = watch(*command, flags=["--no-probe", "--limit", "200M"], expect=124)
    assert lowtide("report", run.folder, "--check").returncode == 1


def test_versions_are_read_without_waking_a_lazy_module(watch):
    Path("peft").mkdir()
    Path("peft/__init__.py").touch()
    Path("peft-0.9.1.dist-info").mkdir()
    Path("timm.py").write_text("print('woken')")
    code = """
        import importlib.util, sys, types, numpy, peft
        spec = importlib.util.find_spec("timm")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        sys.modules["timm"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["timm"])
        sys.modules["transformers"] = types.ModuleType("transformers")
        sys.modules["transformers"]._objects = {"__version__": "5.1.0"}
        print(numpy.__version__)
    """
    run = watch(*python(code))
    markdown = lowtide("report", run.folder, "--format", "markdown").stdout
    [numpy] = run.stdout.split()
    for line in (f"- numpy: `{numpy}`", "- peft: `0.9.1`", "- transformers: `5.1.0`"):
        assert line in markdown
    assert "diffusers" not in markdown
